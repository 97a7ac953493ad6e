"""Megatron-Bridge's own configs, datasets and loaders, on a machine without a GPU."""

import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from unittest.mock import MagicMock

from tests.support.megatron import one_rank
from tests.support.servers import require


def import_bridge():
    """`import megatron.bridge` loads every model, and some need Transformer Engine, and so CUDA.

    This skips the two `__init__` files that do so, and stands in for the LoRA layers.
    """
    if "megatron.bridge" in sys.modules:
        return
    require(find_spec("megatron") and find_spec("megatron.bridge"), "Megatron-Bridge")
    for name in ("megatron.bridge", "megatron.bridge.models"):
        sys.modules[name] = module_from_spec(find_spec(name))
    sys.modules["megatron.bridge.peft.lora_layers"] = MagicMock()
    # First, as in the skipped file: it is part of a cycle of imports.
    import_module("megatron.bridge.models.conversion")
    from megatron.bridge.models.gpt_provider import GPTModelProvider
    from megatron.bridge.models.t5_provider import T5ModelProvider

    models = sys.modules["megatron.bridge.models"]
    models.GPTModelProvider, models.T5ModelProvider = GPTModelProvider, T5ModelProvider


def recipe(seq_length=64, **model):
    """A small run on mock data, as Bridge's recipes are before they are given any."""
    from megatron.bridge.models import GPTModelProvider
    from megatron.bridge.training import config

    sizes = {"num_layers": 1, "hidden_size": 16, "num_attention_heads": 2}
    return config.ConfigContainer(
        model=GPTModelProvider(seq_length=seq_length, **sizes, **model),
        train=config.TrainingConfig(train_iters=50, global_batch_size=4, micro_batch_size=2),
        validation=config.ValidationConfig(eval_interval=25, eval_iters=2),
        optimizer=config.OptimizerConfig(lr=1e-3),
        scheduler=config.SchedulerConfig(start_weight_decay=0.1, end_weight_decay=0.1),
        dataset=config.MockGPTDatasetConfig(
            seq_length=seq_length,
            random_seed=1,
            reset_position_ids=False,
            reset_attention_mask=False,
            eod_mask_loss=False,
        ),
        rng=config.RNGConfig(seed=1),
        logger=config.LoggerConfig(),
        tokenizer=config.TokenizerConfig(tokenizer_type="NullTokenizer", vocab_size=100),
        checkpoint=config.CheckpointConfig(),
    )


def datasets_of(cfg, folder):
    """The steps of Bridge's `setup` that lead from a config to its three datasets."""
    from megatron.bridge.data.loaders import build_train_valid_test_datasets
    from megatron.bridge.data.utils import get_dataset_provider
    from megatron.bridge.training.tokenizers.tokenizer import build_tokenizer

    cfg.validate()
    tokenizer, provider = build_tokenizer(cfg.tokenizer), get_dataset_provider(cfg.dataset)
    if hasattr(cfg.dataset, "tokenizer"):
        cfg.dataset.tokenizer = tokenizer
    else:
        provider = partial(provider, tokenizer=tokenizer)
    with one_rank(folder):
        return build_train_valid_test_datasets(cfg, provider)


def batches_of(cfg, dataset):
    """One pass of the loader that the config asks for."""
    from megatron.bridge.data.samplers import build_pretraining_data_loader

    return build_pretraining_data_loader(
        dataset,
        consumed_samples=0,
        dataloader_type=cfg.dataset.dataloader_type,
        micro_batch_size=cfg.train.micro_batch_size,
        global_batch_size=cfg.train.global_batch_size,
        num_workers=0,
        data_sharding=cfg.dataset.data_sharding,
        collate_fn=getattr(dataset, "collate_fn", None),
        pin_memory=False,
    )
