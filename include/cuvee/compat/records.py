"""Writes a loose pair, with a record that says whether it is still right."""

import logging

from msgspec import Struct

from cuvee.core.hashing import digest
from cuvee.core.jobs import ProgressCallback
from cuvee.outputs.megatron.writer import write_pair
from cuvee.parts.trust import distrusted_versions
from cuvee.selection.shard_plans import ShardPlan
from cuvee.selection.source_stats import SourceStats
from cuvee.spec.findings import Rejected
from cuvee.spec.manifest import Rows
from cuvee.store.base import readable_json
from cuvee.store.local import LocalStore
from cuvee.store.runs import Run

log = logging.getLogger(__name__)


class WrittenPair(Struct, frozen=True):
    """What was written, and from what."""

    made_from: str
    name: str
    documents: int
    tokens: int
    bin_blake3: str
    stamps: list[str]
    commit: str | None
    rows: Rows
    rejected: list[Rejected]


def write_output(
    run: Run,
    shard_plan: ShardPlan,
    stats: SourceStats,
    target: LocalStore,
    name: str,
    advance: ProgressCallback,
) -> None:
    if target.stat(f"{name}.bin"):
        log.info("replacing %s", target.uri(name))
    checksum = write_pair(run, shard_plan, target, name, advance)
    commit = run.resolved.lock.sources[shard_plan.source].commit
    made_from = _made_from(run, shard_plan.source)
    output = WrittenPair(
        made_from,
        name,
        stats.documents,
        stats.tokens,
        checksum,
        _stamps(target, name),
        commit,
        stats.rows,
        stats.rejected,
    )
    target.put(_record_key(name), readable_json(output))


def read_output(target: LocalStore, name: str) -> WrittenPair:
    return target.load(_record_key(name), WrittenPair)


def unchanged_output(run: Run, source: int, target: LocalStore, name: str) -> WrittenPair | None:
    output = target.load_if_sound(_record_key(name), WrittenPair)
    expected = (_made_from(run, source), _stamps(target, name))
    return output if output and (output.made_from, output.stamps) == expected else None


def _made_from(run: Run, source: int) -> str:
    blend, listing = run.blend, run.resolved.lock.sources[source].listing
    spec = blend.sources[source]
    limits = (spec.max_samples, spec.files_at_once, blend.seed, blend.quality.max_bad_fraction)
    return digest(listing, run.recipe(source).identity, limits, *distrusted_versions(run))


def _stamps(target: LocalStore, name: str) -> list[str]:
    return [stat.stamp for kind in ("bin", "idx") if (stat := target.stat(f"{name}.{kind}"))]


def _record_key(name: str) -> str:
    return f".cuvee/{name}.json"
