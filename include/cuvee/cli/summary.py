"""Prints a release for a person: what is in it, and how to train on it."""

from posixpath import dirname
from textwrap import indent

from cuvee.outputs.published import Release
from cuvee.releases.funnel import funnel
from cuvee.releases.usage import usages
from cuvee.spec.manifest import Manifest, SourceEntry
from cuvee.terminal.output import say, say_table


def say_contents(manifest: Manifest) -> None:
    header = ("source", "rows", "dropped", "documents", "tokens", "requested", "achieved", "epochs")
    rows = [
        (
            source.name,
            *(f"{count:,}" for count in _counts(source)),
            f"{manifest.portion(source).requested:.1%}",
            f"{manifest.portion(source).achieved:.1%}",
            f"{manifest.portion(source).epochs:.2f}",
        )
        for source in manifest.sources
    ]
    totals = map(sum, zip(*map(_counts, manifest.sources), strict=True))
    say_table(header, [*rows, ("total", *(f"{total:,}" for total in totals), "", "", "")])
    remarks = [f"{source.name}: {text}" for source in manifest.sources for text in _remarks(source)]
    if remarks:
        say("\n" + "\n".join(remarks))


def with_engine(engine: str) -> str:
    return "" if engine == "none" else f", with {engine}"


def say_usage(release: Release) -> None:
    for usage in usages(release):
        # Python that is indented would not run when it is pasted.
        text = f"\n{usage.text}" if usage.is_python else indent(usage.text, "  ")
        say(f"\n{usage.title}:\n{text}")


def say_release(release: Release, details: list[str], with_funnel: bool = False) -> None:
    say("\n".join([f"release {release.reference}", *details, ""]))
    say_contents(release.manifest)
    if with_funnel:
        _say_funnels(release.manifest)
        _say_datasets(release)
    _say_packs(release.manifest)
    say_usage(release)


def _say_packs(manifest: Manifest) -> None:
    if manifest.outputs.packed is None:
        return
    rows = [
        (
            one.source,
            *(f"{count:,}" for count in (one.documents, sum(one.omitted.values()), one.truncated)),
            f"{one.trained_tokens / max(one.tokens, 1):.1%}",
            f"{manifest.packed_share(one):.1%}",
        )
        for one in manifest.rows_in("packed", "train")
    ]
    say()
    say_table(("packed", "documents", "left out", "cut", "trained", "share"), rows)
    count, fill = manifest.training_packs
    line = f"{count:,} packs, {fill:.1%} full"
    if manifest.outputs.packed.pad_to_multiple > 1:
        line += f"; padding takes another {manifest.training_padding:.1%}"
    say(line)


def _say_datasets(release: Release) -> None:
    rows = [
        (source.name, release.store.uri(dirname(files[0].path)))
        for source in release.manifest.sources
        if (files := release.manifest.files_of("energon", "train", source.name))
    ]
    if rows:
        say()
        say_table(("source", "Energon dataset"), rows, left=2)


def _say_funnels(manifest: Manifest) -> None:
    for source in manifest.sources:
        if source.recipe.curation or "dedup" in manifest.settings:
            rows = [
                (
                    stage.name,
                    ", ".join(f"{n:,} {why}" for why, n in (stage.dropped | stage.changed).items()),
                    *(f"{sum(counts.values()):,}" for counts in (stage.dropped, stage.changed)),
                    f"{stage.rows_left:,}",
                    f"{stage.rows_left / source.rows.read:.1%}",
                )
                for stage in funnel(manifest, source)
            ]
            say()
            say_table(
                (source.name, "reasons", "dropped", "changed", "left", "of all"), rows, left=2
            )


def _counts(source: SourceEntry) -> tuple[int, ...]:
    rows = source.rows
    return rows.read, rows.read - rows.kept, source.documents, source.tokens


def _remarks(source: SourceEntry) -> list[str]:
    held_out = [
        f"{count:,} {split}" for split in ("valid", "test") if (count := source.documents_in(split))
    ]
    return source.rows.remarks() + ([f"held out {', '.join(held_out)}"] if held_out else [])
