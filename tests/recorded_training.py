"""Runs the example several times in one process group, and records every batch of every rank."""

import json
import sys
from pathlib import Path

import lightning

from docs.examples import tiny_gpt


class Recorder(lightning.Callback):
    def __init__(self, name):
        self.name, self.batches = name, []

    def on_train_batch_start(self, trainer, *_):
        self.step = trainer.global_step

    def on_train_batch_end(self, trainer, module, outputs, batch, number):
        loss = float(outputs["loss"]) * trainer.accumulate_grad_batches
        self.batches.append({"step": self.step, "tokens": batch["tokens"].tolist(), "loss": loss})

    def on_train_end(self, trainer, module):
        Path(f"{self.name}-{trainer.global_rank}.json").write_text(json.dumps(self.batches))


if __name__ == "__main__":
    for name, arguments in json.loads(sys.argv[1]).items():
        options = tiny_gpt.parser().parse_args([*arguments, "--checkpoints", name])
        tiny_gpt.train(options, Recorder(name))
