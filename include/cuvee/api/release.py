"""A published release as the Python API gives it: its paths, documents, traces and searches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cuvee.api.calls import StrPath, as_library, build_lock, ignore_progress
from cuvee.core import arguments
from cuvee.core.errors import CuveeError

if TYPE_CHECKING:
    import pyarrow as pa

    from cuvee.outputs.published import Release as PublishedRelease
    from cuvee.releases.document_sequence import Documents
    from cuvee.releases.iteration import TrainedStep
    from cuvee.releases.search.query import SearchResult
    from cuvee.runners.pool import ProgressListener
    from cuvee.spec.manifest import Manifest, SourceEntry
    from cuvee.spec.requests import PhaseBlend, Result


@dataclass(frozen=True, repr=False, eq=False)
class Release:
    """A published release, as `build` and `open_release` give it."""

    published: PublishedRelease
    """The same release as the rest of Cuvee takes it."""
    result: Result | None = None
    """What the run did, such as its `warnings`, `parts`, `work` and `stages`. Only from `build`."""

    @property
    def id(self) -> str:
        """The 12 characters that follow from the blend's inputs and settings."""
        return self.manifest.release

    @property
    def reference(self) -> str:
        """`name@id`, as `open_release` and the commands take it."""
        return self.published.reference

    @property
    def store(self) -> str:
        """The folder or S3 prefix that holds it."""
        return self.published.store.root

    @property
    def manifest(self) -> Manifest:
        """What it holds: every source, shard and file, with counts and hashes."""
        return self.published.manifest

    @property
    def data_blend(self) -> str:
        """The path or URI of `data_blend.txt`, for Megatron's `--data-args-path`.

        With phases, it is the first one's.
        """
        return self.published.data_blend()

    @property
    def phases(self) -> list[PhaseBlend]:
        """Each phase's `name` and `data_blend`, in order. `manifest.all_phases` has the rest."""
        from cuvee.spec.requests import PhaseBlend

        phases = self.manifest.all_phases
        return [PhaseBlend(phase.name, self.published.data_blend(phase)) for phase in phases]

    def prefixes(self, split: str = "valid") -> dict[str, list[str]]:
        """The Megatron prefixes of each source that has any in `valid`, `test` or `train`."""
        from cuvee.outputs.megatron.holdouts import prefixes_by_source
        from cuvee.spec.manifest import SPLITS

        if split not in SPLITS:
            raise arguments.wrong("split", split, "`train`, `valid` or `test`")
        return prefixes_by_source(self.manifest, split, self.published.store.uri)

    def documents(self, source: str, split: str = "train") -> Documents:
        """A source's documents in `train`, `valid` or `test`, as a sequence that reads by range."""
        with as_library():
            from cuvee.releases.document_sequence import open_documents

            arguments.require_type("split", split, str, "`train`, `valid` or `test`")
            return open_documents(self.published, self._source(source), split)

    def ledger(self, source: str) -> pa.Table:
        """Every row that was read of a source: where it was, and what became of it."""
        with as_library():
            from cuvee.releases.document_sequence import read_ledger

            return read_ledger(self.published, self._source(source))

    def trace(
        self,
        iteration: int | None = None,
        *,
        global_batch_size: int,
        data_cache_path: StrPath,
        phase: str | None = None,
        run: str | None = None,
        consumed_samples: int | None = None,
        with_text: bool = False,
    ) -> TrainedStep:
        """The samples that a step of a Megatron run trained on, each with its documents' rows.

        Args:
            iteration: The step, counted from 1 within its phase.
            global_batch_size: The samples in that step.
            data_cache_path: The folder in which the run cached its indexes.
            phase: The step's phase, if the cache holds several.
            run: The id of one of the cache's runs. The error for several runs lists them.
            consumed_samples: In place of `iteration`, if the batch size has changed: how many
                samples the run, or the phase, had consumed by the end of the step.
            with_text: Also decode what each sample has of each document.
        """
        with as_library():
            from cuvee.releases.iteration import trace_step

            size = arguments.count("global_batch_size", global_batch_size)
            if (iteration is None) == (consumed_samples is None):
                raise CuveeError(
                    "the step is named twice, or not at all",
                    "give one of `iteration` and `consumed_samples`",
                )
            if consumed_samples is None:
                end = arguments.count("iteration", iteration) * size
            else:
                end = arguments.count("consumed_samples", consumed_samples)
            if end < size:
                raise arguments.wrong("consumed_samples", end, "at least one global batch")
            arguments.require_names(phase=phase, run=run)
            arguments.require_flags(with_text=with_text)
            folder = arguments.path("data_cache_path", data_cache_path, "a folder")
            return trace_step(self.published, folder, range(end - size, end), phase, run, with_text)

    def search(
        self,
        text: str,
        *,
        source: str | None = None,
        limit: int | None = None,
        time_limit: float | None = None,
        workers: int | None = None,
        progress: ProgressListener | None = None,
    ) -> SearchResult:
        """Find every document whose `text` contains this one, however it was tokenized.

        Args:
            text: The phrase, exactly. It may start and end anywhere within a token.
            source: The only one to search.
            limit: Stop at this many matches. Default: a million.
            time_limit: Stop after this many seconds.
            workers: Processes to use. Default: every core. With 1, nothing is forked.
            progress: As for `build`.
        """
        with as_library():
            from cuvee.runners.searching import search_release

            arguments.require_type("text", text, str, "a phrase")
            if source is not None:
                self._source(source)
            if limit is not None:
                limit = arguments.count("limit", limit)
            if time_limit is not None:
                time_limit = arguments.seconds("time_limit", time_limit)
            if workers is not None:
                workers = arguments.count("workers", workers)
            if progress is not None and not callable(progress):
                raise arguments.wrong("progress", progress, "a function")
            return search_release(
                self.published,
                text,
                source=source,
                limit=limit,
                time_limit=time_limit,
                workers=workers,
                watch=progress or ignore_progress,
                fork_lock=build_lock,
            )

    def __repr__(self) -> str:
        return f"<Release {self.reference} in {self.store}>"

    def _source(self, name: str) -> SourceEntry:
        arguments.require_type("source", name, str, "a source's name")
        return self.published.source(name)
