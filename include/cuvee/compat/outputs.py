"""Tokenizes inputs into loose `.bin/.idx` pairs, named as ModelOpt names them."""

import fcntl
import json
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from cuvee.compat.budgets import Chosen, share_budget, tokens_in
from cuvee.quality.metrics import bad_rows_allowed
from cuvee.runners.local import Mapper, make_parts
from cuvee.runners.pool import Watch
from cuvee.sources.cuts import content_size
from cuvee.spec.blend import Blend
from cuvee.spec.errors import QualityError
from cuvee.spec.findings import Rejected, unreadable_remark
from cuvee.spec.identity import digest
from cuvee.spec.loading import BlendFile, store_uri, validated
from cuvee.spec.manifest import Rows
from cuvee.spec.redaction import printable
from cuvee.steps.assemble import write_pair
from cuvee.steps.resolve import temporary_run
from cuvee.steps.run import Run
from cuvee.steps.segments import Segment
from cuvee.steps.select import PartsUsed, select_source
from cuvee.steps.tally import Tally, require_documents
from cuvee.steps.tickets import Advance, Job, Request
from cuvee.store.base import readable_json
from cuvee.store.local import LocalStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Input:
    stem: str
    """The start of its outputs' names."""
    location: dict[str, Any]
    """As a blend's source would give it."""


@dataclass(frozen=True)
class Batch:
    inputs: list[Input]
    keys: list[str]
    output_dir: Path
    settings: dict[str, Any]
    """A blend's own keys, such as the tokenizer."""
    options: dict[str, Any]
    """A source's keys, for every input."""
    max_tokens: int | None
    workers: int
    cache: str


class Output(Struct, frozen=True):
    """What was written, kept beside it so that it is skipped only while it is still right."""

    made_from: str
    name: str
    documents: int
    tokens: int
    bin_blake3: str
    stamps: list[str]
    commit: str | None
    rows: Rows
    rejected: list[Rejected]


@contextmanager
def scratch_store(output_dir: Path) -> Iterator[str]:
    """CUVEE_STORE, or else a cache that outlives a failure and goes with the last success."""
    folder = output_dir.absolute() / ".cuvee"
    with LocalStore(str(folder)).explained(""):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("a+")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield store_uri(fallback=str(folder / "cache"))
        # Another command may be writing to the same folder.
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder / "cache", ignore_errors=True)


def tokenize(batch: Batch, watch: Watch) -> list[Output]:
    """An output for each input and key, in that order. An input with no rows has none."""
    target, width = LocalStore(os.path.abspath(batch.output_dir)), len(batch.keys)
    file = _as_blend(batch)
    with temporary_run(Request(blend="", store=batch.cache, publishes=False), file) as run:
        for warning in run.resolved.warnings:
            log.warning("%s", warning)
        sources = range(len(run.blend.sources))
        done = {source: _still_right(run, batch, target, source) for source in sources}
        items = sorted({source // width for source in sources if not done[source]})
        mapped = Mapper(run, batch.workers, watch)
        make_parts(run, _planned_budgets(run, batch, items), mapped)

        names, jobs, left = {}, [], batch.max_tokens
        for item, chosen in _select(run, batch, items).items():
            for source, (tally, segment) in enumerate(chosen, start=item * width):
                if _is_usable(run, source, tally):
                    names[source] = _name(batch, source, left)
                    write = partial(_write, run, segment, tally, target, names[source])
                    jobs.append(Job(write, segment.size))
            if len({tally.documents for tally, _ in chosen}) > 1:
                log.warning("the keys of %s kept different rows", batch.inputs[item].stem)
            left = left and left - tokens_in(chosen)
        if not jobs and not any(done.values()):
            require_documents(run, 0, Tally())
        if left and left > 0:
            log.warning(
                "the input ran out %s tokens short of %s", f"{left:,}", f"{batch.max_tokens:,}"
            )
        mapped.run("assemble", jobs)
    done |= {source: target.load(_record_key(name), Output) for source, name in names.items()}
    return [output for output in done.values() if output]


def report(outputs: list[Output], output_dir: Path) -> list[str]:
    """Account for every output, and return their prefixes."""
    for output in outputs:
        print(printable(f"{output.name}: {output.documents:,} documents, {output.tokens:,} tokens"))
        for remark in output.rows.remarks():
            log.warning("%s: %s", output.name, remark)
        if output.rows.unreadable:
            log.warning("%s: %s", output.name, unreadable_remark(output.rows, output.rejected))
    return [str(output_dir / output.name) for output in outputs]


def _as_blend(batch: Batch) -> BlendFile:
    sources = [
        {"name": f"{one.stem}_{key}", **one.location, **batch.options, "content_field": key}
        for one in batch.inputs
        for key in batch.keys
    ]
    settings = {"name": "drop-in", "target_tokens": batch.max_tokens, **batch.settings}
    return in_memory_blend(settings | {"sources": sources})


def in_memory_blend(given: dict[str, Any]) -> BlendFile:
    blend = validated(Blend, given, "the arguments")
    # Relative paths start here, and no lock can lie at such a name.
    return BlendFile(blend, Path.cwd() / f".{uuid.uuid4().hex}.yaml", json.dumps(given, indent=2))


def _planned_budgets(run: Run, batch: Batch, items: list[int]) -> dict[int, int | None]:
    """About what `share_budget` will ask of each source, so that workers can get ahead of it."""
    width = len(batch.keys)
    sizes = {item * width + key: _size(run, item * width) for item in items for key in range(width)}
    total, budget = max(sum(sizes.values()), 1), batch.max_tokens
    return {source: budget and budget * size // total + 1 for source, size in sizes.items()}


def _size(run: Run, source: int) -> int:
    return sum(map(content_size, run.files(source)))


def _select(run: Run, batch: Batch, items: list[int]) -> dict[int, Chosen]:
    used, width, max_samples = PartsUsed(), len(batch.keys), run.blend.sources[0].max_samples

    def choose(item: int, budget: int | None, rows: int | None) -> Chosen:
        sources = range(item * width, (item + 1) * width)
        found = (select_source(run, s, used, budget, rows or max_samples, None) for s in sources)
        return [(tally, segment) for tally, (segment,) in found]

    if batch.max_tokens is None:
        chosen = {item: choose(item, None, None) for item in items}
    else:
        sizes = {item: _size(run, item * width) for item in items}
        chosen = share_budget(batch.max_tokens, sizes, width, choose)
    for warning in used.warnings:
        log.warning("%s", warning)
    return chosen


def _is_usable(run: Run, source: int, tally: Tally) -> bool:
    name, rows = run.blend.sources[source].name, tally.rows
    if not rows.read:
        log.warning("%s has no rows, and so no output", name)
        return False
    require_documents(run, source, tally)
    if rows.unreadable > bad_rows_allowed(rows.read, run.blend.quality):
        raise QualityError(
            f"{name} has {unreadable_remark(rows, tally.rejected)}",
            "correct the data, or raise `--max_bad_fraction` (in a blend, under `quality`)",
        )
    return True


def _name(batch: Batch, source: int, tokens_left: int | None) -> str:
    item, key = divmod(source, len(batch.keys))
    caps = {"max": batch.options.get("max_samples"), "tokens": tokens_left}
    tags = "".join(f"_{tag}{cap}" for tag, cap in caps.items() if cap is not None)
    return f"{batch.inputs[item].stem}_{batch.keys[key]}{tags}"


def _write(
    run: Run, segment: Segment, tally: Tally, target: LocalStore, name: str, advance: Advance
) -> None:
    if target.stat(f"{name}.bin"):
        log.info("replacing %s", target.uri(name))
    checksum = write_pair(run, segment, target, name, advance)
    commit = run.resolved.lock.sources[segment.source].commit
    made_from = _made_from(run, segment.source)
    output = Output(
        made_from,
        name,
        tally.documents,
        tally.tokens,
        checksum,
        _stamps(target, name),
        commit,
        tally.rows,
        tally.rejected,
    )
    target.put(_record_key(name), readable_json(output))


def _still_right(run: Run, batch: Batch, target: LocalStore, source: int) -> Output | None:
    # Under a token budget, an output's name and size depend on the other inputs.
    if batch.max_tokens is not None:
        return None
    name = _name(batch, source, None)
    output = target.cached(_record_key(name), Output)
    expected = (_made_from(run, source), _stamps(target, name))
    return output if output and (output.made_from, output.stamps) == expected else None


def _made_from(run: Run, source: int) -> str:
    blend, listing = run.blend, run.resolved.lock.sources[source].listing
    spec = blend.sources[source]
    limits = (spec.max_samples, spec.files_at_once, blend.seed, blend.quality.max_bad_fraction)
    return digest(listing, run.recipe(source).identity, limits)


def _stamps(target: LocalStore, name: str) -> list[str]:
    return [stat.stamp for kind in ("bin", "idx") if (stat := target.stat(f"{name}.{kind}"))]


def _record_key(name: str) -> str:
    return f".cuvee/{name}.json"
