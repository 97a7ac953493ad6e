"""Trains a tiny GPT on a release, on CPUs. See `docs/training.md`.

python docs/examples/tiny_gpt.py pre-train RELEASE
python docs/examples/tiny_gpt.py fine-tune RELEASE --resume checkpoints/step=20.ckpt
"""

import argparse
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

from cuvee.train import FineTuningDataModule, PreTrainingDataModule


class TinyGPT(lightning.LightningModule):
    def __init__(self, vocab_size: int, length: int, width: int = 32) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(vocab_size, width), nn.Embedding(length, width)
        self.block = nn.TransformerEncoderLayer(width, 2, 4 * width, 0, batch_first=True)
        self.head = nn.Linear(width, vocab_size)

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        tokens, positions = batch["tokens"], batch["position_ids"]
        hidden = torch.ones(tokens.shape[1], tokens.shape[1], dtype=torch.bool).triu(1)
        if "cu_seqlens" in batch:
            # In a pack, a token sees only its own sequence.
            sequence = (positions[0] == 0).cumsum(0)
            hidden |= sequence[:, None] != sequence[None, :]
        states = self.block(self.words(tokens) + self.places(positions), hidden)
        trained = batch["loss_mask"].bool()
        logits, labels = self.head(states[trained]), batch["labels"][trained]
        return nn.functional.cross_entropy(logits, labels, reduction="sum") / max(len(labels), 1)

    def training_step(self, batch: dict[str, Any], number: int) -> torch.Tensor:
        loss = self.loss(batch)
        if self.global_step % 5 == 0 and number % self.trainer.accumulate_grad_batches == 0:
            self.print(f"step {self.global_step}: loss {loss:.2f}")
        return loss

    def validation_step(self, batch: dict[str, Any]) -> None:
        self.log("val_loss", self.loss(batch), sync_dist=True, batch_size=len(batch["tokens"]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.01)


def train(options: argparse.Namespace, *callbacks: lightning.Callback) -> None:
    lightning.seed_everything(0, verbose=False)
    common = {"global_batch_size": 8, "num_workers": options.workers}
    if options.job == "pre-train":
        data = PreTrainingDataModule.from_release(
            options.release, options.store, seq_length=64, micro_batch_size=2, **common
        )
    else:
        data = FineTuningDataModule.from_release(
            options.release, options.store, micro_batch_size=1, **common
        )
    saving = ModelCheckpoint(options.checkpoints, "{step}", every_n_train_steps=5, save_top_k=-1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=options.ranks,
        max_steps=options.steps,
        limit_val_batches=2,
        callbacks=[saving, *callbacks],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(TinyGPT(data.vocab_size, data.seq_length), data, ckpt_path=options.resume)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["pre-train", "fine-tune"])
    parser.add_argument("release")
    parser.add_argument("--store")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--checkpoints", default="checkpoints")
    parser.add_argument("--resume")
    return parser


if __name__ == "__main__":
    train(parser().parse_args())
