"""Pins a Hub dataset to a commit, and lists the files of a config and split."""

import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cuvee.core.errors import SourceError, suggest
from cuvee.core.hashing import digest
from cuvee.sources.locations.base import Listing
from cuvee.sources.locations.hub import client as hub_client
from cuvee.sources.locations.hub import hf_cache
from cuvee.sources.locations.hub.quiet import quiet_datasets
from cuvee.sources.locations.hub.transfer import check_access, file_address
from cuvee.sources.names import is_metadata, pick_data
from cuvee.sources.patterns import matcher, split_pattern
from cuvee.spec.listing import ListedFile, SourceFile
from cuvee.spec.place import Place
from cuvee.store import Store, keys
from cuvee.store.sealed import cache_value, cached_value

_API_TIMEOUT = 60
_NAME_FILES = "list the data under `files` instead"
_HASH = re.compile(r"sha256:[0-9a-f]{64}|git:[0-9a-f]{40}")


class DatasetCommit(NamedTuple):
    """What a dataset's name and revision stood for when the Hub was asked."""

    repo: str
    """Its present name, which differs from the blend's if it has moved."""
    commit: str
    license: str


def lacks_hash(file: ListedFile) -> bool:
    """Whether the Hub hid a file's hash, as it does in a gated dataset without access."""
    return not _HASH.fullmatch(file.identity)


def pin_dataset(repo: str, revision: str | None) -> DatasetCommit:
    """Ask the Hub which commit a revision stands for. With none, it is the newest."""
    from huggingface_hub import HfApi

    subject = f"dataset {repo} at {revision}" if revision else f"dataset {repo}"
    request = partial(HfApi().dataset_info, repo, revision=revision, timeout=_API_TIMEOUT)
    with hub_client.translate_errors(repo, subject):
        info = hub_client.call(request, subject)
    stated = info.card_data.get("license") if info.card_data else None
    licenses = stated if isinstance(stated, list) else [stated or ""]
    return DatasetCommit(info.id, str(info.sha), ", ".join(map(str, licenses)))


def list_online(store: Store, source: Place, dataset: DatasetCommit, samples: bool) -> Listing:
    """A source's files at a commit. The store keeps what `list_offline` will need."""
    listing = _list_dataset(store, source, dataset.repo, dataset.commit, samples)
    cache_value(store, _card_key(source, dataset.commit), (dataset.repo, dataset.license))
    return replace(listing, license=dataset.license)


def list_offline(
    store: Store, source: Place, commit: str, pinned_digest: str, samples: bool
) -> Listing:
    """A locked source's files, from the store or the Hugging Face cache, which may lack some."""
    card = cached_value(store, _card_key(source, commit), tuple[str, str])
    repo, license = card or (str(source.hf_dataset), "")
    stored = store.load_if_sound(keys.listing(pinned_digest), list[ListedFile])
    if stored and not any(map(lacks_hash, stored)):
        files = [
            SourceFile(
                file.name, file.size, file.identity, uri=file_address(repo, commit, file.name)
            )
            for file in stored
        ]
    else:
        files = _list_dataset(store, source, repo, commit, samples).files
    return Listing(files, commit=commit, license=license)


def _card_key(source: Place, commit: str) -> str:
    """Where the store remembers a dataset's present name and its licence."""
    return keys.lookup(digest("card", source.hf_dataset, commit))


def _list_dataset(store: Store, source: Place, repo: str, commit: str, samples: bool) -> Listing:
    """A source's files at a commit. Offline, they may be only those that are in the cache."""
    choice = (source.config, source.split, source.files, samples)
    key = keys.lookup(digest("dataset", repo, commit, *choice))
    listing = cached_value(store, key, Listing)
    if listing is None or any(map(lacks_hash, listing.files)):
        subject = f"dataset {repo}"
        lister = _by_name if source.files else _by_split
        with hub_client.translate_errors(repo, subject):
            listing = hub_client.call(partial(lister, source, repo, commit, samples), subject)
        require_hashes(repo, listing.files)
        if not hub_client.is_offline():
            cache_value(store, key, listing)
    if not hub_client.is_offline():
        check_access(listing.files[0])
    return listing


def require_hashes(repo: str, files: list[SourceFile]) -> None:
    """Refuse files without a hash. The cache goes by it, so they would pass for each other."""
    if hidden := next(filter(lacks_hash, files), None):
        check_access(hidden)
        hint = "if access was granted just now, try again; otherwise check HF_ENDPOINT"
        raise SourceError(f"the Hub lists no hash for {hidden.name} of dataset {repo}", hint)


def configs_and_splits(
    repo: str, revision: str | None, config: str | None, split: str | None
) -> list[tuple[str, str]]:
    """The pairs of a config and a split that a dataset has, where None stands for all."""
    import datasets

    if config and split:
        return [(config, split)]
    repo, commit, _ = pin_dataset(repo, revision)

    def pairs() -> list[tuple[str, str]]:
        with quiet_datasets, _listing_errors(repo, commit, config):
            if config:
                configs = [config]
            else:
                configs = datasets.get_dataset_config_names(repo, revision=commit)
        if split:
            return [(name, split) for name in configs]
        return [(name, found) for name in configs for found in _splits(repo, commit, name)]

    with hub_client.translate_errors(repo, f"dataset {repo}"):
        return hub_client.call(pairs, f"dataset {repo}")


def _by_name(source: Place, repo: str, commit: str, samples: bool) -> Listing:
    """The files that the source's `files` name, outright or by a glob or a folder."""
    tree = repo_files(repo, commit, "")
    chosen: list[str] = []
    skipped: list[str] = []
    for pattern in source.files:
        if pattern in tree:
            chosen.append(pattern)
            continue
        matches = sorted(filter(matcher(pattern), tree))
        _, wildcards = split_pattern(pattern)
        if not matches and not wildcards:
            message = f"dataset {repo} has no file `{pattern}`"
            raise SourceError(message, suggest(pattern, tree, "files"))
        data, others = pick_data(matches, f"`{pattern}` in dataset {repo}", samples)
        chosen += data
        skipped += others
    return Listing([tree[name] for name in dict.fromkeys(chosen)], skipped, commit)


def _by_split(source: Place, repo: str, commit: str, samples: bool) -> Listing:
    """The files of the source's `config` and `split`."""
    split = source.split or "train"
    splits = _splits(repo, commit, source.config)
    if split not in splits:
        raise SourceError(
            f"dataset {repo} has no split `{split}`", suggest(split, splits, "splits")
        )
    names, skipped = pick_data(
        dict.fromkeys(splits[split]), f"split `{split}` of dataset {repo}", samples
    )
    in_other_splits = {name for other, files in splits.items() if other != split for name in files}
    shared_tables = [name for name in names if is_metadata(name) and name in in_other_splits]
    if samples and shared_tables:
        message = f"{shared_tables[0]} of dataset {repo} lists the media of other splits too"
        raise SourceError(message, f"{_NAME_FILES}, and pick the split's rows with `where`")
    folder = posixpath.commonpath([posixpath.dirname(name) for name in names])
    tree = repo_files(repo, commit, folder)
    return Listing([tree[name] for name in names], skipped, commit)


@contextmanager
def _listing_errors(repo: str, commit: str, config: str | None) -> Iterator[None]:
    """Find out why `datasets` failed, which its own errors seldom say."""
    import datasets
    from datasets.exceptions import DatasetsError

    try:
        yield
    except (ValueError, RuntimeError, FileNotFoundError, DatasetsError) as error:
        tree = repo_files(repo, commit, "")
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

    location = repo
    prefix = f"hf://datasets/{repo}@{commit}/"
    if hub_client.is_offline():
        location = str(hf_cache.snapshot_folder(repo, commit).resolve())
        prefix = f"{location}/"
    with (
        quiet_datasets,
        _listing_errors(repo, commit, config),
        tempfile.TemporaryDirectory() as cache,
    ):
        builder = datasets.load_dataset_builder(location, config, revision=commit, cache_dir=cache)
    splits = {str(split): list(urls) for split, urls in (builder.config.data_files or {}).items()}
    if not splits or not all(url.startswith(prefix) for urls in splits.values() for url in urls):
        hint = f"{_NAME_FILES}; a local folder named {repo} would also cause this"
        raise SourceError(f"the data of {repo} does not lie in its commit {commit}", hint)
    return {split: [url.removeprefix(prefix) for url in urls] for split, urls in splits.items()}


def repo_files(repo: str, commit: str, folder: str) -> dict[str, SourceFile]:
    """Every file in and below a folder of a dataset, by its path. Offline, those in the cache."""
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
            uri=file_address(repo, commit, entry.path),
        )
        for entry in entries
        if isinstance(entry, RepoFile)
    }
