"""What both data modules share: batch sizes, ranks, loaders, and the position in a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import lightning
import torch
from torch.utils.data import DataLoader

from cuvee.spec.errors import TrainingError
from cuvee.train.sampling import EvaluationSampler, Order, Ranks, TrainingSampler


class DataModule(lightning.LightningDataModule):  # type: ignore[misc]
    def __init__(
        self,
        seq_length: int,
        micro_batch_size: int,
        global_batch_size: int,
        rampup_batch_size: list[int] | None,
        num_workers: int,
        pin_memory: bool,
        persistent_workers: bool,
        seed: int,
    ) -> None:
        super().__init__()
        if rampup_batch_size:
            hint = "resume with a larger `global_batch_size` instead; the position carries over"
            raise TrainingError("Lightning's loop cannot follow a `rampup_batch_size`", hint)
        if min(seq_length, micro_batch_size, global_batch_size) < 1:
            raise TrainingError("`seq_length` and the batch sizes must be positive", "correct them")
        self.seq_length, self.seed = seq_length, seed
        self.micro_batch_size, self.global_batch_size = micro_batch_size, global_batch_size
        self.num_workers, self.pin_memory = num_workers, pin_memory
        self.persistent_workers = persistent_workers
        self.datasets: dict[str, Any] = {}
        self._progress = _Progress()

    def collate(self, samples: list[Any]) -> dict[str, Any]:
        raise NotImplementedError

    def order(self) -> Order:
        raise NotImplementedError

    @property
    def consumed_samples(self) -> int:
        return self._progress.samples

    def state_dict(self) -> dict[str, int]:
        return {"consumed_samples": self.consumed_samples}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self._progress.restore(state_dict["consumed_samples"])

    @property
    def ranks(self) -> Ranks:
        """Among those that see different data, which under model parallelism is not all."""
        if torch.distributed.is_initialized() and (found := _megatron_ranks()):
            return found
        if self.trainer is not None:
            given = self.trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
            return Ranks(given["rank"], given["num_replicas"])
        if torch.distributed.is_initialized():
            return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return Ranks(0, 1)

    def micro_batches(self) -> int:
        """How many of them a rank takes for one optimizer step."""
        count, rest = divmod(self.global_batch_size, self.micro_batch_size * self.ranks.count)
        if rest:
            raise TrainingError(
                f"`global_batch_size` ({self.global_batch_size}) is no multiple of "
                f"`micro_batch_size` ({self.micro_batch_size}) on {self.ranks.count} ranks",
                "change one of them",
            )
        return count

    def follow_trainer(self, stage: str) -> None:
        """Make an optimizer step cover one global batch, and count those steps."""
        trainer = self.trainer
        if trainer is None or stage != "fit":
            return
        wanted, given = self.micro_batches(), trainer.accumulate_grad_batches
        if given not in (1, wanted):
            message = f"`accumulate_grad_batches` is {given}, but a global batch takes {wanted}"
            raise TrainingError(message, "leave it unset, and the data module sets it")
        if trainer.lightning_module.automatic_optimization:
            trainer.accumulate_grad_batches = wanted
        self._progress.step_size = self.global_batch_size
        if self._progress not in trainer.callbacks:
            trainer.callbacks.insert(0, self._progress)

    def train_dataloader(self) -> DataLoader:
        self._require_setup()
        self.micro_batches()
        sizes = (self.micro_batch_size, self.global_batch_size)
        sampler = TrainingSampler(self.order(), lambda: self.consumed_samples, *sizes, self.ranks)
        return self._loader("train", sampler)

    def val_dataloader(self) -> DataLoader | list[Any]:
        return self._evaluation("valid")

    def test_dataloader(self) -> DataLoader | list[Any]:
        return self._evaluation("test")

    def _evaluation(self, split: str) -> DataLoader | list[Any]:
        self._require_setup()
        if not self.datasets.get(split):
            return []
        size, micro = len(self.datasets[split]), self.micro_batch_size
        return self._loader(split, EvaluationSampler(size, micro, self.ranks, split == "test"))

    def _require_setup(self) -> None:
        if not self.datasets:
            self.prepare_data()
            self.setup("fit")

    def _loader(self, split: str, sampler: Any) -> DataLoader:
        return DataLoader(
            _Batches(self.datasets[split], self.collate),
            sampler=sampler,
            batch_size=None,
            collate_fn=_as_it_is,
            num_workers=self.num_workers,
            pin_memory=self.pin_memory and torch.cuda.is_available(),
            persistent_workers=self.persistent_workers and self.num_workers > 0,
        )


@dataclass(frozen=True)
class _Batches:
    samples: Any
    collate: Callable[[list[Any]], dict[str, Any]]

    def __getitem__(self, numbers: list[int]) -> dict[str, Any]:
        return self.collate([self.samples[number] for number in numbers])


def _as_it_is(batch: dict[str, Any]) -> dict[str, Any]:
    return batch


class _Progress(lightning.Callback):  # type: ignore[misc]
    """Counts optimizer steps, because loaders read ahead of what has been trained on."""

    def __init__(self) -> None:
        self.step_size = 0
        self.restore(0)

    def restore(self, samples: int) -> None:
        self._before, self._first_step, self._is_aligned = samples, 0, False
        self._trainer: Any = None

    @property
    def samples(self) -> int:
        steps = self._trainer.global_step - self._first_step if self._trainer else 0
        return self._before + steps * self.step_size

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._trainer, self._first_step = trainer, trainer.global_step

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.restore(self.samples)

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        """A checkpoint from other ranks has another count of micro batches for each step."""
        if not self._is_aligned:
            counts, self._is_aligned = trainer.fit_loop.epoch_loop.batch_progress.current, True
            shift = (1 - counts.ready) % trainer.accumulate_grad_batches
            for name in ("ready", "started", "processed", "completed"):
                setattr(counts, name, getattr(counts, name) + shift)


def _megatron_ranks() -> Ranks | None:
    from megatron.core import parallel_state

    if not parallel_state.is_initialized():
        return None
    return Ranks(
        parallel_state.get_data_parallel_rank(), parallel_state.get_data_parallel_world_size()
    )
