"""Energon's own loader, pointed at a release."""

import gc
import json
import os
from pathlib import Path
from typing import Any
from weakref import WeakSet

from megatron.energon import WorkerConfig, get_savable_loader, get_train_dataset, get_val_dataset

from cuvee.config.blend_file import store_uri
from cuvee.core.errors import TrainingError, suggest
from cuvee.core.hashing import digest
from cuvee.outputs.energon.meta_files import SPLIT_PARTS
from cuvee.outputs.published import Release
from cuvee.releases.catalog import open_release
from cuvee.releases.usage import metadataset_path
from cuvee.store import open_store
from cuvee.train.releases import cache_folder
from cuvee.train.task_encoders import AudioTaskEncoder, MixedTaskEncoder


def energon_loader(
    release: str,
    store: str | Path | None = None,
    *,
    batch_size: int | None,
    split: str = "train",
    num_workers: int = 2,
    worker_config: Any = None,
    task_encoder: Any = None,
    **options: Any,
) -> Any:
    """Open a release's `energon` output as a loader whose position can be saved and restored.

    `release` is a blend's name, or `name@id`. `options` go to Energon's `get_train_dataset`, or to
    `get_val_dataset` for a held-out split.
    """
    found = open_release(open_store(store_uri(str(store or ""))), release)
    manifest = found.manifest
    path = metadataset_path(found)
    if path is None:
        raise TrainingError(f"{found.reference} has no `energon` output", "add it to `outputs`")
    if split in ("val", "validation"):
        split = "valid"
    splits = []
    for name in SPLIT_PARTS:
        if any(source.documents_in(name) for source in manifest.sources):
            splits.append(name)
    if split not in splits:
        raise TrainingError(
            f"{found.reference} has no split `{split}`", suggest(split, splits, "splits")
        )
    if options.get("repeat") is False and not manifest.mixture.by_passes:
        message = "Energon draws by weight without end, so it cannot take `repeat=False`"
        raise TrainingError(message, "give a source `repetitions: 1`, and build again")
    if task_encoder is None and batch_size and _is_mixed(found):
        # This encoder sets the size of each type's batches itself.
        task_encoder = MixedTaskEncoder(batch_size)
        batch_size = None
    options |= {
        "split_part": SPLIT_PARTS[split],
        "batch_size": batch_size,
        "task_encoder": task_encoder or AudioTaskEncoder(),
        "worker_config": _workers(found, split, worker_config, num_workers),
    }
    location = _address(found.store.uri(path))
    if split == "train":
        dataset = get_train_dataset(location, **(_shuffling(found, options) | options))
    else:
        dataset = get_val_dataset(location, **options)
    if "://" in location:
        _disconnect_workers()
    return get_savable_loader(dataset)


def _workers(release: Release, split: str, given: Any, wanted: int) -> Any:
    """Choose the `WorkerConfig`, with fewer workers than wanted if the samples are few.

    In training, Energon stops at a worker that has no sample of any source.
    """
    config = given or WorkerConfig.default_worker_config(wanted)
    samples = sum(source.drawn for source in release.manifest.mixture.sources.values())
    if split != "train" or samples >= config.world_size * max(config.num_workers, 1):
        return config
    if given is None and samples >= config.world_size:
        return WorkerConfig.default_worker_config(samples // config.world_size)
    message = f"{release.reference} has {samples:,} samples, too few for every worker to have one"
    raise TrainingError(message, "use fewer workers or ranks")


def _shuffling(release: Release, options: dict[str, Any]) -> dict[str, int | None]:
    """Choose defaults for Energon's shuffling under which the loader can be restored."""
    has_join = release.manifest.mixture.has_join
    if has_join and (options.get("shuffle_buffer_size") or 0) > 1:
        message = "Energon cannot restore a join that passes through a shuffle buffer"
        raise TrainingError(message, "shuffle with a small `max_samples_per_sequence` instead")
    if has_join:
        return {"shuffle_buffer_size": None, "max_samples_per_sequence": 1}
    return {"shuffle_buffer_size": 100, "max_samples_per_sequence": 100}


def _is_mixed(release: Release) -> bool:
    """Whether the release may give samples of several types, which cannot share a batch."""
    recipes = [source.recipe.samples for source in release.manifest.blended]
    types = {recipe.sample_type if recipe else None for recipe in recipes}
    # A source without a type is JSONL, which may hold both texts and conversations.
    if len(types) > 1 or None in types:
        return True
    return release.manifest.mixture.has_join and len(recipes) > 1


def _address(uri: str) -> str:
    """Turn a file's location into one that Energon can open.

    Energon reaches S3 by a named profile, so this writes one and points `MSC_CONFIG` at it. The
    file holds no credentials: boto3 finds those.
    """
    if not uri.startswith("s3://"):
        return uri
    from multistorageclient import StorageClientConfig

    from cuvee.store.s3_client import client, split_uri

    bucket, key = split_uri(uri)
    server = client().meta
    options = {
        "base_path": bucket,
        "endpoint_url": server.endpoint_url,
        "region_name": server.region_name.replace("aws-global", "us-east-1"),
    }
    profile = f"cuvee-{digest(options)[:12]}"
    folder = open_store(str(cache_folder("profiles")))
    _, current = StorageClientConfig.read_msc_config()
    if not current:
        settings: dict[str, Any] = {"profiles": {}}
    elif current.startswith(folder.root):
        settings = json.loads(Path(current).read_text())
    else:
        # The user's own file may hold secrets, so it is included and not copied.
        settings = {"profiles": {}, "include": [current]}
    settings["profiles"][profile] = {"storage_provider": {"type": "s3", "options": options}}
    name = f"{digest(settings)}.json"
    folder.save(name, settings)
    os.environ["MSC_CONFIG"] = folder.uri(name)
    return f"msc://{profile}/{key}"


def _disconnect_workers() -> None:
    """Have forked workers close the S3 connections, or they would read each other's replies.

    Energon's storage library does not expose its client, so that is found among the live objects.
    """
    from botocore.client import BaseClient

    _s3_clients.update(one for one in gc.get_objects() if issubclass(type(one), BaseClient))


def _close_connections() -> None:
    for client in _s3_clients:
        client.close()


_s3_clients = WeakSet[Any]()
os.register_at_fork(after_in_child=_close_connections)
