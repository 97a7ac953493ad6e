"""Pre-training batches from megatron-core's own datasets."""

import copy
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from megatron.core.datasets import blended_megatron_dataset_config as splitting
from megatron.core.datasets.blended_dataset import BlendedDataset
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.utils import get_blend_from_list

from cuvee.core.errors import TrainingError, suggest
from cuvee.core.hashing import digest
from cuvee.outputs.megatron.data_args import has_holdout, per_split
from cuvee.spec.manifest import SPLITS
from cuvee.train.module import DataModule
from cuvee.train.preflight import Prefix, checked_prefix, require_tokens
from cuvee.train.progress import State
from cuvee.train.releases import cache_folder, hugging_face, local_release, require_same_tokenizer
from cuvee.train.sampling import StageRequest

log = logging.getLogger(__name__)

_PATH_KEYS = ("train", "validation", "test")
_Blend = tuple[list[str], list[float] | None]
_Share = tuple[float, float]


@dataclass(frozen=True)
class Vocabulary:
    """All that Megatron's datasets ask of a tokenizer."""

    eod: int | None
    vocab_size: int

    @property
    def unique_identifiers(self) -> dict[str, int | None]:
        return {"eod": self.eod, "vocab_size": self.vocab_size}


class PreTrainingDataModule(DataModule):
    """NeMo's arguments and batch keys. `docs/training.md` describes them."""

    def __init__(
        self,
        paths: str | Path | list[Any] | dict[str, Any],
        seq_length: int = 2048,
        tokenizer: Any = None,
        micro_batch_size: int = 4,
        global_batch_size: int = 8,
        rampup_batch_size: list[int] | None = None,
        num_workers: int = 8,
        pin_memory: bool = True,
        persistent_workers: bool = False,
        reset_position_ids: bool = False,
        create_attention_mask: bool = False,
        reset_attention_mask: bool = False,
        eod_mask_loss: bool = False,
        seed: int = 1234,
        split: str = "900,50,50",
        index_mapping_dir: str | Path | None = None,
        num_dataset_builder_threads: int = 1,
        num_train_samples: int | None = None,
        num_val_samples: int | None = None,
        num_test_samples: int | None = None,
        *,
        restart_on_new_data: bool = False,
    ) -> None:
        sizes = (seq_length, micro_batch_size, global_batch_size, rampup_batch_size)
        super().__init__(
            *sizes, num_workers, pin_memory, persistent_workers, seed, restart_on_new_data
        )
        self.paths, self.split, self.index_mapping_dir = paths, split, index_mapping_dir
        self.tokenizer = _vocabulary(tokenizer)
        self.vocab_size = self.tokenizer.vocab_size
        self._given_sizes = (num_train_samples, num_val_samples, num_test_samples)
        self._options = {
            "reset_position_ids": reset_position_ids,
            "reset_attention_mask": reset_attention_mask,
            "create_attention_mask": create_attention_mask or reset_attention_mask,
            "eod_mask_loss": eod_mask_loss,
            "num_dataset_builder_threads": num_dataset_builder_threads,
        }
        self._parts = _parts(paths, split)
        names = dict.fromkeys(name for blend, _ in self._parts.values() for name in blend[0])
        self._prefixes = {name: checked_prefix(name, self.vocab_size) for name in names}
        for name, ((prefixes, weights), share) in self._parts.items():
            for prefix in self._prefixes_of(name):
                # Without weights, Megatron takes each prefix once, and needs a sample of it.
                is_repeated = weights or len(prefixes) == 1
                require_tokens(prefix, name, share, 1 if is_repeated else seq_length + 1)
        self._content = digest([prefix.digest for prefix in self._prefixes.values()])
        self._built_sizes: list[int] = []

    @classmethod
    def from_release(cls, release: str, store: str | Path | None = None, **options: Any) -> Self:
        """With the release's weights, holdout and tokenizer."""
        found = local_release(release, store)
        if (given := options.pop("tokenizer", None)) is not None:
            require_same_tokenizer(found, found.snapshot(), given)
        lists = per_split(found.manifest, found.store.uri)
        if not lists["train"]:
            raise TrainingError(f"{found.reference} has no Megatron shards", "use `energon_loader`")
        if found.manifest.outputs.masks:
            log.warning("pre-training ignores the masks of %s, and trains on all", found.reference)
        by_key = dict(zip(_PATH_KEYS, lists.values(), strict=True))
        vocabulary = Vocabulary(found.tokenizer.eod_id, found.tokenizer.vocab_size)
        paths = by_key if has_holdout(found.manifest) else lists["train"]
        return cls(paths, tokenizer=vocabulary, **options)

    def setup(self, stage: str = "fit") -> None:
        self.follow_trainer(stage)
        # A trainer with other limits, such as a trial run's, needs other sizes.
        is_new_run = stage == "fit" and not self.consumed_samples
        if (is_new_run or not self.datasets) and (sizes := self._sizes()) != self._built_sizes:
            self._build(sizes)

    def describe_order(self) -> State:
        (_, weights), share = self._parts["train"]
        contents = [prefix.digest for prefix in self._prefixes_of("train")]
        data = digest(contents, weights, share, self.seed, self.seq_length)
        return {"data": data, "samples": self._built_sizes[0]}

    def resume_order(self, saved: State) -> None:
        """Megatron's order depends on the number of samples, so that stays as it was."""
        wanted, *others = self._built_sizes
        if wanted != saved["samples"]:
            self._build([saved["samples"], *others])
        if wanted > (drawn := len(self.datasets["train"])):
            log.warning(
                "this run may pass the %s samples that its first drew, and would then repeat them; "
                "give a new run a `num_train_samples` with room to grow",
                f"{drawn:,}",
            )

    def _build(self, sizes: list[int]) -> None:
        blends = [self._parts[split][0] if split in self._parts else None for split in SPLITS]
        per_split = isinstance(self.paths, dict)
        # Megatron knows its cached indexes by path alone, and would reuse them for other data.
        cache = Path(self.index_mapping_dir or cache_folder("indexes")) / self._content
        config = GPTDatasetConfig(
            random_seed=self.seed,
            sequence_length=self.seq_length,
            tokenizer=self.tokenizer,
            path_to_cache=str(cache),
            **(
                {"blend_per_split": blends}
                if per_split
                else {"blend": blends[0], "split": self.split}
            ),
            **self._options,
        )
        try:
            built = _Builder(GPTDataset, sizes, lambda: True, config).build()
        except IndexError as error:
            message = f"Megatron cannot blend {sizes} samples from so little data: {error}"
            hint = "give other `num_train_samples`, `num_val_samples` or `num_test_samples`"
            raise TrainingError(message, hint) from None
        self.datasets, self._built_sizes = dict(zip(SPLITS, built, strict=True)), sizes

    def order(self) -> StageRequest:
        return StageRequest(len(self.datasets["train"]))

    def collate(self, samples: list[Any]) -> dict[str, Any]:
        return dict(torch.utils.data.default_collate(samples))

    def _prefixes_of(self, split: str) -> list[Prefix]:
        return [self._prefixes[name] for name in self._parts[split][0][0]]

    def _sizes(self) -> list[int]:
        """What was asked for, else what the trainer's limits need, else about one pass."""
        batches: list[Any] = [None, None, None]
        if (trainer := self.trainer) is not None:
            steps, interval = trainer.max_steps, trainer.val_check_interval
            batches = [steps, trainer.limit_val_batches, trainer.limit_test_batches]
            if type(interval) is int and type(batches[1]) is int:
                batches[1] *= max(steps, 0) // interval + 1
        sizes = []
        for split, given, count in zip(SPLITS, self._given_sizes, batches, strict=True):
            if split not in self._parts:
                sizes.append(0)
            elif given or (type(count) is int and count > 0):
                sizes.append(given or count * self.global_batch_size)
            else:
                tokens = sum(one.tokens(self._parts[split][1]) for one in self._prefixes_of(split))
                sizes.append(max((tokens - 1) // self.seq_length, self.global_batch_size))
        return sizes


class _Builder(BlendedMegatronDatasetBuilder):  # type: ignore[misc]
    @staticmethod
    def build_generic_dataset(kind: Any, is_built: Any, synchronize: bool, *given: Any) -> Any:
        if kind is BlendedDataset and not torch.distributed.is_initialized():
            # To cache its index, a blend asks a process group for its rank.
            given = (*given[:-1], copy.copy(given[-1]))
            given[-1].path_to_cache = None
        return BlendedMegatronDatasetBuilder.build_generic_dataset(
            kind, is_built, synchronize, *given
        )


def _vocabulary(tokenizer: Any) -> Vocabulary:
    if hasattr(tokenizer, "eod") and hasattr(tokenizer, "vocab_size"):
        return Vocabulary(tokenizer.eod, tokenizer.vocab_size)
    found = hugging_face("openai-community/gpt2" if tokenizer is None else tokenizer)
    return Vocabulary(found.eos_token_id, max(found.get_vocab().values()) + 1)


def _parts(paths: Any, split: str) -> dict[str, tuple[_Blend, _Share]]:
    """For each split that exists, its prefixes and weights, and the share of each that it takes."""
    if isinstance(paths, dict):
        for key in paths.keys() - set(_PATH_KEYS):
            raise TrainingError(f"`paths` has the key `{key}`", suggest(key, _PATH_KEYS, "keys"))
        lists, shares = [paths.get(key) for key in _PATH_KEYS], [(0.0, 1.0)] * 3
    else:
        try:
            vector = splitting.parse_and_normalize_split(split)
        except (AssertionError, ValueError):
            raise TrainingError(f"`split` is `{split}`", "write it as `98,1,1`") from None
        lists, shares = [paths] * 3, splitting.convert_split_vector_to_split_matrix(vector)
    found = zip(SPLITS, lists, shares, strict=True)
    parts = {name: (_blend(items), share) for name, items, share in found if items and share}
    if "train" not in parts:
        raise TrainingError("there is no training data", "check `paths` and `split`")
    return parts


def _blend(items: Any) -> _Blend:
    blend: _Blend = get_blend_from_list(
        [str(items)] if isinstance(items, str | Path) else list(map(str, items))
    )
    if blend[1] and min(blend[1]) <= 0:
        raise TrainingError("`paths` has a weight that is not positive", "leave that prefix out")
    return blend
