"""Says how many of `side_by_side`'s slots a source takes, in a stage that walks every source.

A small source whose parts are ready only waits for the store, so many are walked at once. One that
is large, or has parts to build, takes every slot: building needs the tokenizer and the steps'
models, which are loaded once and used by one thread.
"""

from cuvee.core.errors import CuveeError
from cuvee.core.threads import MANY_THREADS, read_ahead, side_by_side
from cuvee.core.units import MIB
from cuvee.parts.metadata import is_capped
from cuvee.stages.plan import Yield, schedule
from cuvee.store import keys
from cuvee.store.runs import Run

_ALONE = MANY_THREADS
_BYTES_PER_SLOT = 16 * MIB
_FILES_PER_SLOT = 1000
# Generous guesses at how much of a source a cap reads.
_BYTES_PER_TOKEN = 8
_BYTES_PER_ROW = 4096


class _RateUnknownError(Exception):
    """`plan` would build a part, to learn what the source yields."""


def listing_slots(run: Run, source: int) -> int:
    """The slots for holding the list of a source's files."""
    return 1 + run.resolved.lock.sources[source].file_count // _FILES_PER_SLOT


def planning_slots(run: Run, budgets: dict[int, int | None]) -> dict[int, int]:
    """The slots for `plan`, by source. A budget of None stands for the source's own share."""
    budgets = {source: budget or run.blend.budgets[source] for source, budget in budgets.items()}
    slots = {source: _walking_slots(run, source, budget) for source, budget in budgets.items()}
    if len(slots) == 1:
        return slots

    def refuse_to_guess() -> Yield:
        raise _RateUnknownError

    def must_be_alone(source: int) -> bool:
        try:
            schedule(run, source, budgets[source], refuse_to_guess)
        except (_RateUnknownError, CuveeError):
            # `plan` meets any error again, when it is this source's turn.
            return True
        return False

    capped = [source for source in slots if slots[source] < _ALONE and is_capped(run, source)]
    answers = list(side_by_side(must_be_alone, capped, slots.__getitem__))
    for source, is_alone in zip(capped, answers, strict=True):
        if is_alone:
            slots[source] = _ALONE
    return slots


def selecting_slots(run: Run) -> list[int]:
    """The slots for `select`, by source."""

    def slots_of(source: int) -> int:
        # What `plan` scheduled under a cap was an estimate, and `select` builds any shortfall.
        planned = run.store.load_if_sound(keys.run_state(run.id, f"plan-{source}"), list[str])
        if planned is None or (planned and is_capped(run, source)):
            return _ALONE
        return _walking_slots(run, source, run.blend.budgets[source])

    return list(read_ahead(slots_of, range(len(run.blend.sources)), MANY_THREADS))


def _walking_slots(run: Run, source: int, budget: int | None) -> int:
    """The slots for holding a source's listing and the ledgers of the parts that are read."""
    size = run.resolved.lock.sources[source].size
    if budget:
        size = min(size, budget * _BYTES_PER_TOKEN)
    if max_rows := run.blend.sources[source].max_samples:
        size = min(size, max_rows * _BYTES_PER_ROW)
    return listing_slots(run, source) + size // _BYTES_PER_SLOT
