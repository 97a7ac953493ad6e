"""Where the cache keeps what it made from a file. Names, weights and budgets play no part."""

from collections.abc import Iterable
from functools import lru_cache

from cuvee.core.hashing import digest
from cuvee.sources.names import named_format
from cuvee.sources.raw import raw_folder
from cuvee.spec.corrections import TAR_ORDER, corrections_in
from cuvee.spec.listing import ListedFile
from cuvee.spec.recipe import Recipe
from cuvee.store import keys

# Asked once for each part of a source, of which there may be millions.
_identity = lru_cache(maxsize=64)(lambda recipe: recipe.identity)
_corrections = lru_cache(maxsize=64)(corrections_in)


def parts_identity(file: ListedFile, recipe: Recipe) -> str:
    """What a file's parts are made from. Shard names and release ids hash this."""
    attached = filter(None, [file.attached])
    name = digest(file.identity, file.size, named_format(file.name), _identity(recipe), *attached)
    return f"{keys.PARTS}/{name}"


def parts_folder(file: ListedFile, recipe: Recipe) -> str:
    """Where they are cached, which is elsewhere if code that makes them has been corrected."""
    identity, corrections = parts_identity(file, recipe), list(_corrections(recipe))
    if named_format(file.name) == "tar":
        corrections.append(TAR_ORDER)
    return f"{keys.PARTS}/{digest(identity, corrections)}" if corrections else identity


def cache_folders(files: Iterable[ListedFile], recipe: Recipe) -> list[str]:
    folders = [f"{keys.RAW}/{step.asset}" for step in recipe.curation if step.asset]
    return folders + [
        one for file in files for one in (raw_folder(file), parts_folder(file, recipe))
    ]
