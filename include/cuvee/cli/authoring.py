"""`cuvee init`, `check`, `lock`, `plan` and `preview`: commands for writing a blend."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from cuvee.cli.options import AsJson, BlendPath, Locked, Refresh, StoreUri
from cuvee.terminal.output import say, say_json, say_table, shortened, warn


def init(
    path: Annotated[Path, Argument(help="The blend file to write, or a folder for it.")] = Path(),
    tokenizer: Annotated[
        str, Option(help="A Hub id or a folder.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
) -> None:
    """Write a small blend, with sample data, that builds as it is."""
    from cuvee.cli.starter import write_starter

    blend = write_starter(path, tokenizer)
    say(f"wrote {blend} and its sample data; next: cuvee build {blend}")


def check(blend: BlendPath, as_json: AsJson = False) -> None:
    """Validate a blend file and its local paths. It uses no network."""
    from cuvee.authoring.check import check_blend

    checked = check_blend(blend)
    sources, warnings = checked.sources, checked.warnings
    warn(warnings)
    if as_json:
        say_json({"valid": True, "sources": sources, "warnings": warnings})
        return
    rows = [
        (source.name, source.location, f"{source.share:.1%}", f"{source.budget or 0:,}")
        for source in sources
    ]
    columns = 4 if sources[0].budget else 3
    header = ("source", "from", "share", "budget")
    say_table(header[:columns], [row[:columns] for row in rows], left=2)
    say(f"\n{blend} is valid")


def lock(
    blend: BlendPath,
    sources: Annotated[
        list[str] | None,
        Argument(metavar="[NAME]...", help="With --upgrade: these sources, steps or `tokenizer`."),
    ] = None,
    check: Annotated[bool, Option("--check", help="Write nothing; fail if it is stale.")] = False,
    upgrade: Annotated[bool, Option("--upgrade", help="Move pins to the newest.")] = False,
    store: StoreUri = None,
    as_json: AsJson = False,
) -> None:
    """Pin a blend's inputs in a lock file beside it."""
    from cuvee.authoring.lock import check_lock, write_lock
    from cuvee.config.blend_file import load_blend
    from cuvee.store import open_store

    if (check and upgrade) or (sources and not upgrade):
        raise BadParameter("use either `--check` or `--upgrade [NAME]`")
    if sources and not blend.is_file() and Path(sources[-1]).is_file():
        # `cuvee lock --upgrade SOURCE BLEND`
        blend, sources = Path(sources[-1]), [str(blend), *sources[:-1]]
    file = load_blend(blend)
    opened = open_store(file.store_uri(store))
    upgrades = (sources or []) if upgrade else None
    locked = check_lock(opened, file) if check else write_lock(opened, file, upgrades)
    warn(locked.warnings)
    if as_json:
        say_json(locked)
    else:
        say("\n".join([*locked.changes, f"{locked.path} is up to date"]))


def plan(
    blend: BlendPath,
    store: StoreUri = None,
    locked: Locked = False,
    refresh: Refresh = False,
    as_json: AsJson = False,
) -> None:
    """Show what a build would fetch, reuse and make."""
    from cuvee.authoring.dry_run import forecast
    from cuvee.core.units import format_count, format_size
    from cuvee.spec.requests import Request
    from cuvee.stages.resolve import temporary_run

    request = Request(blend=str(blend), store=store, locked=locked, refresh=refresh)
    with temporary_run(request) as run:
        warn(run.resolved.warnings)
        sources = forecast(run)
    if as_json:
        say_json({"blend": run.blend.name, "sources": sources})
        return
    amount = "~tokens" if all(one.is_tokenized for one in run.resolved.recipes) else "~size"
    header = ("source", "files", "to fetch", "cached", "to build", amount, "requested", "~share")
    rows = [
        (
            source.name,
            f"{source.files:,}",
            format_size(source.bytes_to_fetch),
            f"{source.parts_cached:,}",
            f"{source.parts_to_build:,}",
            format_count(source.estimated_tokens),
            f"{source.requested_share:.1%}",
            f"{source.share:.1%}",
            f"{source.epochs:.2f}" if source.epochs else "unknown",
        )
        for source in sources
    ]
    say_table((*header, "~epochs"), rows)
    reasons = [f"{s.name}: {'; '.join(s.why_not_cached)}" for s in sources if s.why_not_cached]
    say("\n".join(["", "Not cached:", *reasons]) if reasons else "\nEvery part is cached.")


def preview(
    blend: BlendPath,
    source: Annotated[str | None, Option(help="Only this source.")] = None,
    rows: Annotated[int, Option(min=1, help="Rows to show, for each source and reason.")] = 3,
    store: StoreUri = None,
    as_json: AsJson = False,
) -> None:
    """Show rows as the model will see them, and rejected ones."""
    from cuvee.authoring.preview import preview_sources
    from cuvee.core.errors import BlendError, suggest
    from cuvee.spec.findings import place
    from cuvee.spec.requests import Request
    from cuvee.stages.resolve import temporary_run

    with temporary_run(Request(blend=str(blend), store=store)) as run:
        warn(run.resolved.warnings)
        names = [one.name for one in run.blend.sources]
        if source is not None and source not in names:
            raise BlendError(
                f"the blend has no source `{source}`", suggest(source, names, "sources")
            )
        chosen = [index for index, name in enumerate(names) if source in (None, name)]
        previews = preview_sources(run, chosen, rows)
    if as_json:
        say_json({"blend": run.blend.name, "sources": previews})
        return
    for found in previews:
        dropped = sum(found.dropped.values())
        say(f"== {found.source}: {dropped:,} of the {found.rows_read:,} rows read were dropped")
        for shown in found.documents:
            facts = [place(shown.file, shown.offset, shown.line)]
            facts += [f"{shown.tokens:,} tokens"] if shown.tokens else []
            say(f"\n-- {'; '.join(facts + shown.changed)}\n{shortened(shown.text)}")
        for row in found.rejected:
            say(
                f"\n-- {row.place}; dropped: {row.reason} {row.detail}".rstrip()
                + f"\n{row.excerpt}"
            )
        say()


COMMANDS = (init, check, lock, plan, preview)
