"""Tokenizes inputs into loose `.bin/.idx` pairs, named as ModelOpt names them."""

import logging
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cuvee.compat.budgets import Chosen, share_budget, tokens_in
from cuvee.compat.records import Output, read_output, unchanged_output, write_output
from cuvee.compat.scratch import in_memory_blend
from cuvee.config.blend_file import BlendFile
from cuvee.core.errors import QualityError
from cuvee.core.jobs import Job
from cuvee.core.secrets import printable
from cuvee.core.units import counted
from cuvee.parts.trust import again_if_caught
from cuvee.quality.metrics import bad_rows_allowed
from cuvee.runners.local import Mapper, make_parts
from cuvee.runners.pool import Watch
from cuvee.selection.source import PartsUsed, select_source
from cuvee.selection.source_stats import Tally, require_documents
from cuvee.sources.cuts import content_size
from cuvee.spec.findings import unreadable_remark
from cuvee.spec.requests import Request
from cuvee.stages.resolve import temporary_run
from cuvee.store.local import LocalStore
from cuvee.store.runs import Run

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


def tokenize(batch: Batch, watch: Watch) -> list[Output]:
    """An output for each input and key, in that order. An input with no rows has none."""
    file = _as_blend(batch)
    with temporary_run(Request(blend="", store=batch.cache, publishes=False), file) as run:
        for warning in run.resolved.warnings:
            log.warning("%s", warning)
        return again_if_caught(run, partial(_write_outputs, run, batch, watch))


def _write_outputs(run: Run, batch: Batch, watch: Watch) -> list[Output]:
    target, width = LocalStore(os.path.abspath(batch.output_dir)), len(batch.keys)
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
                write = partial(write_output, run, segment, tally, target, names[source])
                jobs.append(Job(write, segment.size))
        if len({tally.documents for tally, _ in chosen}) > 1:
            log.warning("the keys of %s kept different rows", batch.inputs[item].stem)
        left = left and left - tokens_in(chosen)
    if not jobs and not any(done.values()):
        require_documents(run, 0, Tally())
    if left and left > 0:
        log.warning("the input ran out %s tokens short of %s", f"{left:,}", f"{batch.max_tokens:,}")
    mapped.run("assemble", jobs)
    done |= {source: read_output(target, name) for source, name in names.items()}
    return [output for output in done.values() if output]


def report(outputs: list[Output], output_dir: Path) -> list[str]:
    """Account for every output, and return their prefixes."""
    for output in outputs:
        documents = counted(output.documents, "document")
        print(printable(f"{output.name}: {documents}, {output.tokens:,} tokens"))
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


def _still_right(run: Run, batch: Batch, target: LocalStore, source: int) -> Output | None:
    # Under a token budget, an output's name and size depend on the other inputs.
    if batch.max_tokens is not None:
        return None
    return unchanged_output(run, source, target, _name(batch, source, None))
