"""Corrections that make cached parts stale, without changing the ids of blends they leave alone.

Each enters the cache keys of the sources that use the corrected code. None needs to enter an id:
either the wrong result is now an error, or the right one is named by something that ids already
hash. `docs/reproducing.md` tells users what changes.
"""

import json

from cuvee.spec.recipe import PinnedStep, Recipe

# Ids follow the duplicates that are found, and the name of an evaluation set's index.
UNSPACED_SCRIPTS = "a character of an unspaced script is less than a word"
NOT_A_NUMBER = "text that is not a number fails `min` and `max`"
TAR_ORDER = "a tar's sample must be adjacent members"


def corrections_in(recipe: Recipe) -> list[str]:
    found = []
    if recipe.minhash or any(step.name == "decontaminate" for step in recipe.curation):
        found.append(UNSPACED_SCRIPTS)
    if any(map(_compares_numbers, recipe.curation)):
        found.append(NOT_A_NUMBER)
    return found


def _compares_numbers(step: PinnedStep) -> bool:
    if step.name != "where":
        return False
    conditions = json.loads(step.settings).values()
    return any("min" in condition or "max" in condition for condition in conditions)
