"""Shares one token budget among several inputs, so that each is sampled and none is drained."""

from bisect import bisect_left
from collections.abc import Callable

from cuvee.selection.shard_plans import ShardPlan
from cuvee.selection.source_stats import SourceStats

# One input's selection, a tally and a segment for each key.
Chosen = list[tuple[SourceStats, ShardPlan]]
# Selects from an input, up to a number of tokens (of each key) and a number of rows.
Choose = Callable[[int, int | None, int | None], Chosen]


def tokens_in(chosen: Chosen) -> int:
    return sum(stats.tokens for stats, _ in chosen)


def share_budget(
    budget: int, sizes: dict[int, int], keys: int, choose: Choose
) -> dict[int, Chosen]:
    """In proportion to size. What an input cannot supply goes to the others.

    Each one's overshoot is taken from the next, so the total passes the budget by under a row.
    """
    exhausted: dict[int, Chosen] = {}
    while True:
        left = budget - sum(map(tokens_in, exhausted.values()))
        waiting = {item: max(size, 1) for item, size in sizes.items() if item not in exhausted}
        chosen, size_left = dict(exhausted), sum(waiting.values())
        for item, size in waiting.items():
            share = -(-left * size // size_left)
            size_left -= size
            if share > 0:
                chosen[item] = _up_to(share, item, keys, choose)
                left -= tokens_in(chosen[item])
                if tokens_in(chosen[item]) < share:
                    exhausted[item] = chosen[item]
        if left <= 0 or len(exhausted) == len(sizes):
            return {item: chosen[item] for item in sizes if item in chosen}


def _up_to(budget: int, item: int, keys: int, choose: Choose) -> Chosen:
    if keys == 1:
        return choose(item, budget, None)
    # Keys must stop at the same row. Where each has its even share, together they have enough.
    enough = max(stats.read for stats, _ in choose(item, -(-budget // keys), None))
    rows = range(1, enough + 1)
    fewest = bisect_left(rows, budget, key=lambda count: tokens_in(choose(item, None, count)))
    return choose(item, None, max(min(fewest + 1, enough), 1))
