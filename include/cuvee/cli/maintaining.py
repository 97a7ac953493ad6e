"""`cuvee promote` and `gc`: commands that change a store."""

from typing import Annotated

from typer import Option

from cuvee.cli.context import opened, opened_store
from cuvee.cli.options import AsJson, Reference, StoreUri
from cuvee.terminal.output import say, say_json, say_table


def promote(release: Reference, store: StoreUri = None, as_json: AsJson = False) -> None:
    """Make a release the latest, or roll back to it."""
    from cuvee.api import user_name
    from cuvee.releases.promote import promote as promote_release

    found = opened(release, store)
    previous = promote_release(found, user_name())
    if as_json:
        manifest = found.manifest
        say_json({"blend": manifest.blend, "release": manifest.release, "previous": previous})
    else:
        say(f"{found.reference} is the latest; it was {previous or 'unset'}")


def gc(
    keep: Annotated[
        int | None,
        Option(min=0, help="Also remove releases, but for each blend's newest N and its latest."),
    ] = None,
    delete: Annotated[bool, Option("--delete", help="Do it. Otherwise this is a dry run.")] = False,
    store: StoreUri = None,
    as_json: AsJson = False,
) -> None:
    """Remove what no release and no running build needs."""
    from cuvee.core.errors import abbreviate
    from cuvee.core.units import format_size
    from cuvee.releases.gc import collect

    done = collect(opened_store(store), keep, delete)
    if as_json:
        say_json(done)
        return
    verb = "removed" if delete else "would remove"
    for reference in done.releases:
        say(f"{verb} release {reference}")
    for reference, users in done.kept_for.items():
        say(f"kept release {reference}, for the `dedup.against` of {abbreviate(users)}")
    if done.files:
        rows = [
            (f"{folder}/", f"{count:,}", format_size(done.sizes[folder]))
            for folder, count in done.files.items()
        ]
        say_table(("folder", "files", "size"), rows)
    if done.running_builds:
        say(f"kept what {done.running_builds} unfinished builds still need")
    advice = "; add --delete to do it" if done.files and not delete else ""
    say(f"{verb} {format_size(sum(done.sizes.values()))}{advice}")


COMMANDS = (promote, gc)
