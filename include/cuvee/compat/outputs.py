"""Tokenizes inputs into loose `.bin/.idx` pairs, named as ModelOpt names them."""

import logging
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cuvee.compat.budgets import Chosen, share_budget, tokens_in
from cuvee.compat.records import WrittenPair, read_output, unchanged_output, write_output
from cuvee.compat.scratch import in_memory_blend
from cuvee.config.blend_file import BlendFile
from cuvee.core.errors import QualityError
from cuvee.core.jobs import Job
from cuvee.core.secrets import printable
from cuvee.core.units import counted
from cuvee.parts.trust import again_if_caught
from cuvee.quality.metrics import bad_rows_allowed
from cuvee.runners.local import Mapper, make_parts
from cuvee.runners.pool import ProgressListener
from cuvee.selection.source import PartsUsed, select_source
from cuvee.selection.source_stats import SourceStats, require_documents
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
class TokenizeRequest:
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


def tokenize(request: TokenizeRequest, watch: ProgressListener) -> list[WrittenPair]:
    """An output for each input and key, in that order. An input with no rows has none."""
    file = _as_blend(request)
    with temporary_run(Request(blend="", store=request.cache, publishes=False), file) as run:
        for warning in run.resolved.warnings:
            log.warning("%s", warning)
        return again_if_caught(run, partial(_write_outputs, run, request, watch))


def _write_outputs(
    run: Run, request: TokenizeRequest, watch: ProgressListener
) -> list[WrittenPair]:
    target, width = LocalStore(os.path.abspath(request.output_dir)), len(request.keys)
    sources = range(len(run.blend.sources))
    done = {source: _still_right(run, request, target, source) for source in sources}
    items = sorted({source // width for source in sources if not done[source]})
    mapped = Mapper(run, request.workers, watch)
    make_parts(run, _planned_budgets(run, request, items), mapped)

    names, jobs, left = {}, [], request.max_tokens
    for item, chosen in _select(run, request, items).items():
        for source, (stats, shard_plan) in enumerate(chosen, start=item * width):
            if _is_usable(run, source, stats):
                names[source] = _name(request, source, left)
                write = partial(write_output, run, shard_plan, stats, target, names[source])
                jobs.append(Job(write, shard_plan.size))
        if len({stats.documents for stats, _ in chosen}) > 1:
            log.warning("the keys of %s kept different rows", request.inputs[item].stem)
        left = left and left - tokens_in(chosen)
    if not jobs and not any(done.values()):
        require_documents(run, 0, SourceStats())
    if left and left > 0:
        log.warning(
            "the input ran out %s tokens short of %s", f"{left:,}", f"{request.max_tokens:,}"
        )
    mapped.run("assemble", jobs)
    done |= {source: read_output(target, name) for source, name in names.items()}
    return [output for output in done.values() if output]


def report(outputs: list[WrittenPair], output_dir: Path) -> list[str]:
    """Account for every output, and return their prefixes."""
    for output in outputs:
        documents = counted(output.documents, "document")
        print(printable(f"{output.name}: {documents}, {output.tokens:,} tokens"))
        for remark in output.rows.remarks():
            log.warning("%s: %s", output.name, remark)
        if output.rows.unreadable:
            log.warning("%s: %s", output.name, unreadable_remark(output.rows, output.rejected))
    return [str(output_dir / output.name) for output in outputs]


def _as_blend(request: TokenizeRequest) -> BlendFile:
    sources = [
        {"name": f"{one.stem}_{key}", **one.location, **request.options, "content_field": key}
        for one in request.inputs
        for key in request.keys
    ]
    settings = {"name": "drop-in", "target_tokens": request.max_tokens, **request.settings}
    return in_memory_blend(settings | {"sources": sources})


def _planned_budgets(run: Run, request: TokenizeRequest, items: list[int]) -> dict[int, int | None]:
    """About what `share_budget` will ask of each source, so that workers can get ahead of it."""
    width = len(request.keys)
    sizes = {item * width + key: _size(run, item * width) for item in items for key in range(width)}
    total, budget = max(sum(sizes.values()), 1), request.max_tokens
    return {source: budget and budget * size // total + 1 for source, size in sizes.items()}


def _size(run: Run, source: int) -> int:
    return sum(map(content_size, run.files(source)))


def _select(run: Run, request: TokenizeRequest, items: list[int]) -> dict[int, Chosen]:
    used, width, max_samples = PartsUsed(), len(request.keys), run.blend.sources[0].max_samples

    def choose(item: int, budget: int | None, rows: int | None) -> Chosen:
        sources = range(item * width, (item + 1) * width)
        found = (select_source(run, s, used, budget, rows or max_samples, None) for s in sources)
        return [(stats, shard_plan) for stats, (shard_plan,) in found]

    if request.max_tokens is None:
        chosen = {item: choose(item, None, None) for item in items}
    else:
        sizes = {item: _size(run, item * width) for item in items}
        chosen = share_budget(request.max_tokens, sizes, width, choose)
    for warning in used.warnings:
        log.warning("%s", warning)
    return chosen


def _is_usable(run: Run, source: int, stats: SourceStats) -> bool:
    name, rows = run.blend.sources[source].name, stats.rows
    if not rows.read:
        log.warning("%s has no rows, and so no output", name)
        return False
    require_documents(run, source, stats)
    if rows.unreadable > bad_rows_allowed(rows.read, run.blend.quality):
        raise QualityError(
            f"{name} has {unreadable_remark(rows, stats.rejected)}",
            "correct the data, or raise `--max_bad_fraction` (in a blend, under `quality`)",
        )
    return True


def _name(request: TokenizeRequest, source: int, tokens_left: int | None) -> str:
    item, key = divmod(source, len(request.keys))
    caps = {"max": request.options.get("max_samples"), "tokens": tokens_left}
    tags = "".join(f"_{tag}{cap}" for tag, cap in caps.items() if cap is not None)
    return f"{request.inputs[item].stem}_{request.keys[key]}{tags}"


def _still_right(
    run: Run, request: TokenizeRequest, target: LocalStore, source: int
) -> WrittenPair | None:
    # Under a token budget, an output's name and size depend on the other inputs.
    if request.max_tokens is not None:
        return None
    return unchanged_output(run, source, target, _name(request, source, None))
