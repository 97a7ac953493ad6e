"""Pins a Hub dataset to a commit, and lists the files of a config and split."""

import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from cuvee.core.errors import SourceError, suggest
from cuvee.core.hashing import digest
from cuvee.sources.locations.hub import client as hub_client
from cuvee.sources.locations.hub import hf_cache
from cuvee.sources.locations.hub.transfer import check_access, split_address
from cuvee.sources.names import Listing, is_medium, is_metadata, matcher, pick_data, split_pattern
from cuvee.spec.listing import ListedFile, SourceFile
from cuvee.spec.place import Place
from cuvee.store import Store, keys
from cuvee.store.sealed import cache_value, cached_value

_API_TIMEOUT = 60
_NAME_FILES = "list the data under `files` instead"
_HASH = re.compile(r"sha256:[0-9a-f]{64}|git:[0-9a-f]{40}")


def lacks_hash(file: ListedFile) -> bool:
    """Without access to a gated dataset, the Hub lists a row of asterisks for each hash."""
    return not _HASH.fullmatch(file.identity)


def pin_dataset(repo: str, revision: str | None) -> tuple[str, str, str]:
    """The dataset's present name, which differs if it has moved, its commit and its licence."""
    from huggingface_hub import HfApi

    subject = f"dataset {repo}" + (f" at {revision}" if revision else "")
    request = partial(HfApi().dataset_info, repo, revision=revision, timeout=_API_TIMEOUT)
    with hub_client.translate_errors(repo, subject):
        info = hub_client.call(request, subject)
    stated = info.card_data.get("license") if info.card_data else None
    licenses = stated if isinstance(stated, list) else [stated or ""]
    return info.id, str(info.sha), ", ".join(map(str, licenses))


def list_dataset(
    store: Store, source: Place, repo: str, commit: str, samples: bool = False
) -> Listing:
    """A source's files at a commit. Offline, they may be only those that are in the cache."""
    choice = (source.config, source.split, source.files, samples)
    key = keys.lookup(digest("dataset", repo, commit, *choice))
    listing = cached_value(store, key, Listing)
    if listing is None or any(map(lacks_hash, listing.files)):
        subject, lister = f"dataset {repo}", _by_name if source.files else _by_split
        with hub_client.translate_errors(repo, subject):
            listing = hub_client.call(partial(lister, source, repo, commit, samples), subject)
        _require_hashes(repo, listing.files)
        if not hub_client.is_offline():
            cache_value(store, key, listing)
    if not hub_client.is_offline():
        check_access(listing.files[0])
    return listing


def media_beside(store: Store, table: str) -> list[SourceFile]:
    """The media files in and below the folder of the table at this `hf://` address."""
    repo, commit, path = split_address(table)
    folder, subject = posixpath.dirname(path), f"dataset {repo}"
    key = keys.lookup(digest("media", repo, commit, folder))
    if (media := cached_value(store, key, list[SourceFile])) is not None:
        return media
    with hub_client.translate_errors(repo, subject):
        tree = hub_client.call(partial(_tree, repo, commit, folder), subject)
    names = sorted(filter(is_medium, tree))
    media = [replace(tree[name], name=posixpath.relpath(name, folder or ".")) for name in names]
    _require_hashes(repo, media)
    if not hub_client.is_offline():
        cache_value(store, key, media)
    return media


def _require_hashes(repo: str, files: list[SourceFile]) -> None:
    """The cache knows a file by its hash, so files without one would pass for each other."""
    if hidden := next(filter(lacks_hash, files), None):
        check_access(hidden)
        hint = "if access was granted just now, try again; otherwise check HF_ENDPOINT"
        raise SourceError(f"the Hub lists no hash for {hidden.name} of dataset {repo}", hint)


def configs_and_splits(
    repo: str, revision: str | None, config: str | None, split: str | None
) -> list[tuple[str, str]]:
    """The pairs that a dataset has, where None stands for all."""
    import datasets

    if config and split:
        return [(config, split)]
    repo, commit, _ = pin_dataset(repo, revision)

    def pairs() -> list[tuple[str, str]]:
        with _listing_errors(repo, commit, config):
            configs = (
                [config] if config else datasets.get_dataset_config_names(repo, revision=commit)
            )
        return [
            (one, name)
            for one in configs
            for name in ([split] if split else _splits(repo, commit, one))
        ]

    with hub_client.translate_errors(repo, f"dataset {repo}"):
        return hub_client.call(pairs, f"dataset {repo}")


def _by_name(source: Place, repo: str, commit: str, samples: bool) -> Listing:
    tree = _tree(repo, commit, "")
    chosen: list[str] = []
    skipped: list[str] = []
    for pattern in source.files:
        if pattern in tree:
            chosen.append(pattern)
            continue
        matches = sorted(filter(matcher(pattern), tree))
        if not matches and not split_pattern(pattern)[1]:
            message = f"dataset {repo} has no file `{pattern}`"
            raise SourceError(message, suggest(pattern, tree, "files"))
        data, others = pick_data(matches, f"`{pattern}` in dataset {repo}", samples)
        chosen += data
        skipped += others
    return Listing([tree[name] for name in dict.fromkeys(chosen)], skipped, commit)


def _by_split(source: Place, repo: str, commit: str, samples: bool) -> Listing:
    split = source.split or "train"
    splits = _splits(repo, commit, source.config)
    if split not in splits:
        raise SourceError(
            f"dataset {repo} has no split `{split}`", suggest(split, splits, "splits")
        )
    names, skipped = pick_data(
        dict.fromkeys(splits[split]), f"split `{split}` of dataset {repo}", samples
    )
    others = {name for other, files in splits.items() if other != split for name in files}
    for name in (name for name in names if samples and is_metadata(name) and name in others):
        message = f"{name} of dataset {repo} lists the media of other splits too"
        raise SourceError(message, f"{_NAME_FILES}, and pick the split's rows with `where`")
    tree = _tree(repo, commit, posixpath.commonpath([posixpath.dirname(name) for name in names]))
    return Listing([tree[name] for name in names], skipped, commit)


@contextmanager
def _listing_errors(repo: str, commit: str, config: str | None) -> Iterator[None]:
    import datasets
    from datasets.exceptions import DatasetsError

    # The environment comes too late if the caller imported `datasets` first.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    try:
        yield
    except (ValueError, RuntimeError, FileNotFoundError, DatasetsError) as error:
        tree = _tree(repo, commit, "")
        # Asking for a file turns a wrapped "gated" back into an error that we can explain. The
        # largest, because a gated dataset's card is open to all.
        if tree:
            check_access(max(tree.values(), key=lambda file: file.size))
        if f"{repo.rpartition('/')[2]}.py" in tree:
            message = f"dataset {repo} is defined by a loading script, which Cuvee does not run"
            hint = f"set `revision: refs/convert/parquet` for the Hub's own copy, or {_NAME_FILES}"
            raise SourceError(message, hint) from error
        if isinstance(error, ValueError) and "config" in str(error).lower():
            configs = datasets.get_dataset_config_names(repo, revision=commit)
            problem = f"has no config `{config}`" if config else "needs a `config`"
            hint = suggest(config or "", configs, "configs")
            raise SourceError(f"dataset {repo} {problem}", hint) from error
        raise SourceError(f"cannot list dataset {repo}: {error}", _NAME_FILES) from error


def _splits(repo: str, commit: str, config: str | None) -> dict[str, list[str]]:
    """Ask `datasets` which files make each split. This reads no rows."""
    import datasets

    location, prefix = repo, f"hf://datasets/{repo}@{commit}/"
    if hub_client.is_offline():
        location = str(hf_cache.snapshot_folder(repo, commit).resolve())
        prefix = f"{location}/"
    with _listing_errors(repo, commit, config), tempfile.TemporaryDirectory() as cache:
        builder = datasets.load_dataset_builder(location, config, revision=commit, cache_dir=cache)
    splits = {str(split): list(urls) for split, urls in (builder.config.data_files or {}).items()}
    if not splits or not all(url.startswith(prefix) for urls in splits.values() for url in urls):
        hint = f"{_NAME_FILES}; a local folder named {repo} would also cause this"
        raise SourceError(f"the data of {repo} does not lie in its commit {commit}", hint)
    return {split: [url.removeprefix(prefix) for url in urls] for split, urls in splits.items()}


def _tree(repo: str, commit: str, folder: str) -> dict[str, SourceFile]:
    from huggingface_hub import HfApi, RepoFile

    if hub_client.is_offline():
        cached = hf_cache.cached_tree(repo, commit)
        prefix = f"{folder}/" if folder else ""
        return {name: file for name, file in cached.items() if name.startswith(prefix)}
    entries = HfApi().list_repo_tree(
        repo, folder or None, recursive=True, revision=commit, repo_type="dataset"
    )
    return {
        entry.path: SourceFile(
            name=entry.path,
            size=entry.size,
            identity=f"sha256:{entry.lfs.sha256}" if entry.lfs else f"git:{entry.blob_id}",
            uri=f"hf://{repo}@{commit}/{entry.path}",
        )
        for entry in entries
        if isinstance(entry, RepoFile)
    }
