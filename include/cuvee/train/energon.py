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
    """`options` go to `get_train_dataset`, or to `get_val_dataset` for a held-out split."""
    found = open_release(open_store(store_uri(str(store or ""))), release)
    path, manifest = metadataset_path(found), found.manifest
    if path is None:
        raise TrainingError(f"{found.reference} has no `energon` output", "add it to `outputs`")
    split = "valid" if split in ("val", "validation") else split
    splits = [one for one in SPLIT_PARTS if any(s.documents_in(one) for s in manifest.sources)]
    if split not in splits:
        raise TrainingError(
            f"{found.reference} has no split `{split}`", suggest(split, splits, "splits")
        )
    if options.get("repeat") is False and not manifest.mixture.by_passes:
        message = "Energon draws by weight without end, so it cannot take `repeat=False`"
        raise TrainingError(message, "give a source `repetitions: 1`, and build again")
    if task_encoder is None and batch_size and _is_mixed(found):
        task_encoder, batch_size = MixedTaskEncoder(batch_size), None
    options |= {
        "split_part": SPLIT_PARTS[split],
        "batch_size": batch_size,
        "task_encoder": task_encoder or AudioTaskEncoder(),
        "worker_config": _workers(found, split, worker_config, num_workers),
    }
    location = _address(found.store.uri(path))
    if split == "train":
        dataset = get_train_dataset(location, **_shuffling(found, options) | options)
    else:
        dataset = get_val_dataset(location, **options)
    if "://" in location:
        _disconnect_workers()
    return get_savable_loader(dataset)


def _workers(release: Release, split: str, given: Any, wanted: int) -> Any:
    """In training, Energon stops at a worker that has no sample of any source."""
    config = given or WorkerConfig.default_worker_config(wanted)
    samples = sum(source.drawn for source in release.manifest.mixture.sources.values())
    if split != "train" or samples >= config.world_size * max(config.num_workers, 1):
        return config
    if given is None and samples >= config.world_size:
        return WorkerConfig.default_worker_config(samples // config.world_size)
    message = f"{release.reference} has {samples:,} samples, too few for every worker to have one"
    raise TrainingError(message, "use fewer workers or ranks")


def _shuffling(release: Release, options: dict[str, Any]) -> dict[str, int | None]:
    has_join = release.manifest.mixture.has_join
    if has_join and (options.get("shuffle_buffer_size") or 0) > 1:
        message = "Energon cannot restore a join that passes through a shuffle buffer"
        raise TrainingError(message, "shuffle with a small `max_samples_per_sequence` instead")
    return {
        "shuffle_buffer_size": None if has_join else 100,
        "max_samples_per_sequence": 1 if has_join else 100,
    }


def _is_mixed(release: Release) -> bool:
    """Even one source of JSONL may hold both texts and conversations."""
    recipes = [source.recipe.samples for source in release.manifest.blended]
    types = {recipe.sample_type if recipe else None for recipe in recipes}
    has_join = release.manifest.mixture.has_join
    return len(types) > 1 or None in types or (has_join and len(recipes) > 1)


def _address(uri: str) -> str:
    """Energon reaches S3 by a named profile. Its file holds no credentials: boto3 finds those."""
    if not uri.startswith("s3://"):
        return uri
    from multistorageclient import StorageClientConfig

    from cuvee.store.s3_client import client, split_uri

    (bucket, key), server = split_uri(uri), client().meta
    options = {"base_path": bucket, "endpoint_url": server.endpoint_url}
    options |= {"region_name": server.region_name.replace("aws-global", "us-east-1")}
    name, folder = f"cuvee-{digest(options)[:12]}", open_store(str(cache_folder("profiles")))
    _, current = StorageClientConfig.read_msc_config()
    if current and current.startswith(folder.root):
        settings = json.loads(Path(current).read_text())
    else:
        # The user's own file may hold secrets, so it is included and not copied.
        settings = {"profiles": {}, **({"include": [current]} if current else {})}
    settings["profiles"][name] = {"storage_provider": {"type": "s3", "options": options}}
    folder.save(f"{digest(settings)}.json", settings)
    os.environ["MSC_CONFIG"] = folder.uri(f"{digest(settings)}.json")
    return f"msc://{name}/{key}"


def _disconnect_workers() -> None:
    """Energon's forked workers would share the S3 connection, and read each other's replies.

    Its storage library does not expose the client, so that is found among the live objects.
    """
    from botocore.client import BaseClient

    _s3_clients.update(one for one in gc.get_objects() if issubclass(type(one), BaseClient))


def _close_connections() -> None:
    for client in _s3_clients:
        client.close()


_s3_clients = WeakSet[Any]()
os.register_at_fork(after_in_child=_close_connections)
