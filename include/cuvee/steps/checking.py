"""What can be known to be wrong with a blend without the network."""

from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from cuvee.curation.pinning import check_steps
from cuvee.quality.metrics import COLUMNS
from cuvee.quality.rules import rules_for
from cuvee.quality.suite import configured
from cuvee.sources.paths import require_local_paths
from cuvee.spec.blend import Blend, Source
from cuvee.spec.errors import BlendError, about_source, some_of, suggest
from cuvee.spec.loading import check_schedule, load_blend
from cuvee.spec.lock import lock_path, read_lock
from cuvee.spec.place import name_from_location
from cuvee.tokens.pinning import chat_template, tokenizer_folder


class CheckedSource(Struct, frozen=True):
    name: str
    location: str
    share: float
    budget: int | None


class Checked(Struct, frozen=True):
    sources: list[CheckedSource]
    warnings: list[str]


def check_blend(path: Path) -> Checked:
    file = load_blend(path)
    blend = file.blend
    if blend.tokenizer:
        tokenizer_folder(file)
    chat_template(file)
    read_lock(lock_path(file.path))
    check_expectations(blend)
    check_steps(file)
    # The cron parser comes with Airflow, and a schedule means nothing without it.
    if find_spec("croniter"):
        check_schedule(file)
    for source in blend.sources:
        with about_source(source.name):
            locations = map(file.locate, source.path)
            require_local_paths(locations, file.store_uri(), bool(source.sample_type))
    sources = [
        CheckedSource(
            source.name, source.hf_dataset or ", ".join(source.path), float(share), budget
        )
        for source, share, budget in zip(blend.sources, blend.shares, blend.budgets, strict=True)
    ]
    return Checked(sources, blend_warnings(blend))


def blend_warnings(blend: Blend) -> list[str]:
    """What a valid blend says that its author may well not mean."""
    warnings = []
    for name, output in (("JSONL", blend.outputs.jsonl), ("packed", blend.outputs.packed)):
        if output and len(blend.sources) > 1 and not blend.target_tokens:
            warnings.append(f"{name} files carry no weights; set `target_tokens` to meet them")
    if blend.tokenizer and any(s.repetitions or s.subset for s in blend.sources):
        warnings.append("`repetitions` and `subset` apply to Energon alone, not to data_blend.txt")
    for source in blend.sources:
        if lost := _lost_evaluation_sets(blend, source):
            warnings.append(
                f"source `{source.name}` is not decontaminated against {some_of(lost)}, because "
                "its own `curation` replaces the blend's; list `decontaminate` there too"
            )
    return warnings


def _lost_evaluation_sets(blend: Blend, source: Source) -> list[str]:
    own = [step.decontaminate for step in blend.steps_of(source) if step.decontaminate]
    lost = []
    for wanted in (step.decontaminate for step in blend.curation if step.decontaminate):
        fields = {field for one in own if one.location == wanted.location for field in one.field}
        if not fields.issuperset(wanted.field):
            lost.append(f"`{wanted.name or name_from_location(wanted)}`")
    return lost


def check_expectations(blend: Blend) -> None:
    """Fail on a mistyped expectation now, not after hours of work."""
    if blend.quality.expectations:
        for rule in rules_for(blend):
            configured(rule)
            kwargs, known = rule.expectation.kwargs, COLUMNS[rule.expectation.table]
            for key in ("column", "column_A", "column_B"):
                if key in kwargs and (name := str(kwargs[key])) not in known:
                    message = f"{rule.name} has unknown column `{name}`"
                    raise BlendError(message, suggest(name, known, "columns"))
