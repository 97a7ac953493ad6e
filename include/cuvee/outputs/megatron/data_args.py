"""The files and arguments that tell Megatron about a release."""

import re
import shlex
from collections.abc import Callable

from cuvee.core.errors import StoreError
from cuvee.spec.manifest import SPLITS, Manifest
from cuvee.store.base import readable_json

# With fewer documents, a 1% split of a shard can round to none, and Megatron then hangs.
FEWEST_DOCUMENTS = 101

Locate = Callable[[str], str]


def require_nameable(folder: str) -> None:
    if re.search(r"\s", folder):
        message = f"`{folder}` has a space in its path, which Megatron cannot read"
        raise StoreError(message, "choose another place")


def weighted_prefixes(manifest: Manifest, split: str, locate: Locate) -> list[tuple[str, str]]:
    """Each source's weight, divided among its shards by their tokens."""
    pairs = []
    for source in manifest.sources:
        shards = source.shards_of(split)
        total = sum(shard.tokens for shard in shards)
        for shard in shards:
            pairs.append((f"{source.weight * shard.tokens / total:.12g}", locate(shard.prefix)))
    return pairs


def data_blend(manifest: Manifest, locate: Locate) -> str:
    pairs = weighted_prefixes(manifest, "train", locate)
    return "".join(f"{weight} {prefix}\n" for weight, prefix in pairs)


def has_holdout(manifest: Manifest) -> bool:
    return any(manifest.settings.get("holdout", {}).values())


def per_split(manifest: Manifest, locate: Locate) -> dict[str, list[str] | None]:
    """Megatron wants all three keys, and takes null for a split with no data."""
    pairs = {split: weighted_prefixes(manifest, split, locate) for split in SPLITS}
    return {split: [item for pair in pairs[split] for item in pair] or None for split in SPLITS}


def argument_files(manifest: Manifest, locate: Locate) -> dict[str, bytes]:
    files = {"data_blend.txt": data_blend(manifest, locate).encode()}
    if has_holdout(manifest):
        files["per_split.json"] = readable_json(per_split(manifest, locate))
    return files


def argument_file_name(manifest: Manifest) -> str:
    return "per_split.json" if has_holdout(manifest) else "data_blend.txt"


def safe_split(manifest: Manifest) -> str:
    """The shares of training, validation and test data, for a release without a holdout."""
    fewest = min(shard.documents for source in manifest.sources for shard in source.shards)
    return "98,1,1" if fewest >= FEWEST_DOCUMENTS else "100,0,0"


def megatron_arguments(manifest: Manifest, folder: str) -> list[str]:
    """One flag a line, for the release whose files lie in `folder`. None without shards."""
    if manifest.tokenizer is None or not manifest.tokens:
        return []
    name = argument_file_name(manifest)
    on_s3 = folder.startswith("s3://")
    # Megatron reads shards from S3, but not the file that lists them.
    path = shlex.quote(name if on_s3 else f"{folder}/{name}")
    if has_holdout(manifest):
        arguments = [f"--per-split-data-args-path {path}"]
    else:
        arguments = [f"--data-args-path {path}", f"--split {safe_split(manifest)}"]
    if on_s3:
        arguments += ["--no-mmap-bin-files", "--object-storage-cache-path index-cache"]
    return [
        *arguments,
        # Without it, Megatron writes its sample indexes among the shards.
        "--data-cache-path data-cache",
        "--tokenizer-type HuggingFaceTokenizer",
        f"--tokenizer-model {shlex.quote(manifest.tokenizer.name)}",
    ]
