"""Fine-tuning batches from JSONL or from packs."""

from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from cuvee.config.blend_file import validated
from cuvee.core.errors import TrainingError
from cuvee.core.hashing import digest
from cuvee.core.shuffling import mixed
from cuvee.outputs.packed.packing import Padding
from cuvee.spec.manifest import SPLIT_STEMS, SPLITS
from cuvee.spec.recipe import ALGORITHM
from cuvee.tokens.capture import snapshot_of
from cuvee.tokens.snapshot import Snapshot
from cuvee.train import release_options
from cuvee.train.batches import packed_batch, padded_batch
from cuvee.train.encoding import DatasetOptions, Encoder
from cuvee.train.examples import Examples
from cuvee.train.module import DataModule
from cuvee.train.pack_files import (
    Chosen,
    PackedSequenceSpecs,
    open_packs,
    pack_once,
    packs_digest,
    padding_multiple,
)
from cuvee.train.progress import State
from cuvee.train.releases import cache_folder, hugging_face, local_release, require_same_tokenizer
from cuvee.train.rows import carved, split_lines
from cuvee.train.sampling import StageRequest

# Rows for packs are never cut: one that does not fit is left out, and counted.
_UNCUT = 2**28


class FineTuningDataModule(DataModule):
    """NeMo's arguments and batch keys. `docs/training.md` describes them."""

    def __init__(
        self,
        dataset_root: str | Path,
        seq_length: int = 2048,
        tokenizer: Any = None,
        micro_batch_size: int = 4,
        global_batch_size: int = 8,
        rampup_batch_size: list[int] | None = None,
        seed: int = 1234,
        memmap_workers: int = 1,
        num_workers: int = 8,
        pin_memory: bool = True,
        persistent_workers: bool = False,
        packed_sequence_specs: PackedSequenceSpecs | None = None,
        dataset_kwargs: dict[str, Any] | None = None,
        *,
        shuffle: bool = True,
        holdout: float = 0.01,
        restart_on_new_data: bool = False,
    ) -> None:
        sizes = (seq_length, micro_batch_size, global_batch_size, rampup_batch_size)
        super().__init__(
            *sizes, num_workers, pin_memory, persistent_workers, seed, restart_on_new_data
        )
        if tokenizer is None:
            raise TrainingError(
                "fine-tuning needs a `tokenizer`", "give one, or use `from_release`"
            )
        if not isinstance(tokenizer, Snapshot):
            # A copy, because taking a snapshot clears its truncation and padding.
            tokenizer = snapshot_of(deepcopy(hugging_face(tokenizer)))
        self.dataset_root, self.shuffle, self.holdout = Path(dataset_root), shuffle, holdout
        self.packed_sequence_specs = specs = packed_sequence_specs or PackedSequenceSpecs()
        self.pack_size, self.vocab_size = max(specs.packed_sequence_size, 0), tokenizer.vocab_size
        self._padding = Padding(padding_multiple(specs), tokenizer.eod_id or 0)
        options = validated(DatasetOptions, dataset_kwargs or {}, "dataset_kwargs")
        self._encoder = Encoder(tokenizer, options, _UNCUT if self.pack_size else seq_length)
        given = (specs.packed_train_data_path, specs.packed_val_data_path)
        places = (*given, getattr(specs, "packed_test_data_path", None))
        self._pack_places = {s: place for s, place in zip(SPLITS, places, strict=True) if place}
        self._check_packing()

    @classmethod
    def from_release(
        cls,
        release: str,
        store: str | Path | None = None,
        packed: bool | None = None,
        **options: Any,
    ) -> Self:
        """With the release's tokenizer, holdout and order, and from its packs if it has any."""
        found = local_release(release, store)
        manifest, snapshot = found.manifest, found.snapshot()
        if (given := options.pop("tokenizer", None)) is not None:
            require_same_tokenizer(found, snapshot, given)
        outputs, is_ordered = manifest.outputs, manifest.settings.get("order") == "curriculum"
        defaults: dict[str, Any] = {"holdout": 0} if "holdout" in manifest.settings else {}
        if packed is None:
            packed = bool(outputs.packed) and not is_ordered
        if packed and outputs.packed:
            release_options.require_as_packed(outputs.packed, options)
            defaults |= {"seq_length": outputs.packed.length, "micro_batch_size": 1}
            options["packed_sequence_specs"] = release_options.specs_of(found, outputs.packed)
            return cls(found.folder, tokenizer=snapshot, **defaults | options)
        if packed or not outputs.jsonl:
            wanted = "`packed` output" if packed else "`jsonl` or `packed` output"
            raise TrainingError(
                f"{found.reference} has no {wanted}", "add it to `outputs` and build"
            )
        root = Path(found.store.uri(manifest.files_of("jsonl")[0].path)).parent
        options["dataset_kwargs"] = release_options.row_options(found) | (
            options.get("dataset_kwargs") or {}
        )
        defaults |= {
            "shuffle": not is_ordered,
            "seq_length": release_options.room_for_every_row(found),
        }
        return cls(root, tokenizer=snapshot, **defaults | options)

    def prepare_data(self) -> None:
        """Lightning calls this on one rank of each node, before `setup` on all."""
        if not self._pack_places:
            self._from_rows()

    def setup(self, stage: str = "fit") -> None:
        self.follow_trainer(stage)
        if not self.datasets:
            self.datasets = self._from_packs() if self._pack_places else self._from_rows()

    def order(self) -> StageRequest:
        return StageRequest(
            len(self.datasets["train"]), self.seed if self.shuffle else None, strided=True
        )

    def describe_order(self) -> State:
        return {"data": digest(self._content, self.order().seed)}

    @cached_property
    def _content(self) -> str:
        samples = self.datasets["train"]
        return packs_digest(samples) if self.pack_size else str(samples.lines.content)

    def collate(self, samples: list[Any]) -> dict[str, Any]:
        options = self._encoder.options
        if self.pack_size:
            return packed_batch(samples[0], self._padding, self.pack_size, options)
        return padded_batch(samples, self._padding.eos_id, self.seq_length, options)

    def _check_packing(self) -> None:
        if self._pack_places and not (self.pack_size and "train" in self._pack_places):
            message = "packed files need `packed_sequence_size` and `packed_train_data_path`"
            raise TrainingError(message, "give both")
        if self.pack_size and self.micro_batch_size != 1:
            raise TrainingError("a pack is a whole micro batch", "set `micro_batch_size=1`")
        if self.pack_size and not self.shuffle and not self._pack_places:
            raise TrainingError("packing cannot keep the order of the rows", "drop one of the two")
        if self.packed_sequence_specs.pad_cu_seqlens:
            raise TrainingError("`pad_cu_seqlens` is not supported", "leave it false")
        multiple = self._padding.multiple
        if multiple < 1 or self.pack_size % multiple or (multiple > 1 and not self.pack_size):
            raise TrainingError(
                f"`pad_seq_to_mult` is {multiple}, and `packed_sequence_size` {self.pack_size}",
                "make both positive, and the size a multiple of `pad_seq_to_mult`",
            )
        if multiple > 1 and self._encoder.snapshot.eod_id is None:
            message = "`pad_seq_to_mult` pads with the EOS token, and the tokenizer has none"
            raise TrainingError(message, "set the tokenizer's `eos_token`")

    def _from_rows(self) -> dict[str, Any]:
        splits = split_lines(self.dataset_root, self.holdout, cache_folder("lines"))
        found = {split: Examples(lines, self._encoder) for split, lines in splits.items() if lines}
        for examples in found.values():
            examples.require_usable()
        if not self.pack_size:
            return dict(found)
        packs = {}
        snapshot = msgspec.json.encode(self._encoder.snapshot)
        recipe = [snapshot, self._encoder.options.model_dump(), self.seed, ALGORITHM]
        if self._padding.multiple > 1:
            recipe.append(self._padding.multiple)
        for split, examples in found.items():
            name = f"{SPLIT_STEMS[split]}_{self.pack_size}.idx.parquet"
            path = cache_folder("packs") / digest(recipe, examples.lines.content) / name
            pack_once(examples, path, self.pack_size, self.seed, self._padding)
            packs[split] = open_packs(path)
        return packs

    def _from_packs(self) -> dict[str, Any]:
        found: dict[str, Any] = {s: open_packs(place) for s, place in self._pack_places.items()}
        if max(found["train"][0].ids) >= self.vocab_size:
            message = f"the packs hold ids beyond the tokenizer's {self.vocab_size:,}"
            raise TrainingError(message, "give the `tokenizer` that they were made with")
        hashes = mixed(np.arange(len(found["train"]), dtype=np.uint64))
        chosen = carved(hashes, [split for split in SPLITS if split not in found], self.holdout)
        return found | {s: Chosen(found["train"], np.flatnonzero(c)) for s, c in chosen.items()}
