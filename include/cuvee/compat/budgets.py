"""Shares one token budget among several inputs, so that each is sampled and none is drained."""

from bisect import bisect_left
from collections.abc import Callable

from cuvee.selection.shard_plans import ShardPlan
from cuvee.selection.source_stats import SourceStats

# What was selected from one input: for each of its JSON keys, the source stats and the shard plan.
Chosen = list[tuple[SourceStats, ShardPlan]]
# Selects from the input with an index, up to a number of tokens (of each key) and of rows.
Choose = Callable[[int, int | None, int | None], Chosen]


def tokens_in(chosen: Chosen) -> int:
    """The tokens of all of an input's keys together, which is what a budget counts."""
    return sum(stats.tokens for stats, _ in chosen)


def share_budget(
    budget: int, sizes: dict[int, int], key_count: int, choose: Choose
) -> dict[int, Chosen]:
    """Select `budget` tokens from the inputs, in proportion to their `sizes` in bytes.

    What an input cannot supply goes to the others, in another round. Each one's overshoot is taken
    from the next, so the total passes the budget by under a row.
    """
    exhausted: dict[int, Chosen] = {}
    while True:
        chosen = dict(exhausted)
        tokens_left = budget - sum(map(tokens_in, exhausted.values()))
        waiting = {index: max(size, 1) for index, size in sizes.items() if index not in exhausted}
        size_left = sum(waiting.values())
        for index, size in waiting.items():
            share = _divided_up(tokens_left * size, size_left)
            size_left -= size
            if share > 0:
                chosen[index] = _choose_up_to(share, index, key_count, choose)
                tokens = tokens_in(chosen[index])
                tokens_left -= tokens
                if tokens < share:
                    exhausted[index] = chosen[index]
        if tokens_left <= 0 or len(exhausted) == len(sizes):
            return {index: chosen[index] for index in sizes if index in chosen}


def _choose_up_to(budget: int, index: int, key_count: int, choose: Choose) -> Chosen:
    """Select the fewest rows of one input that reach a budget, or else all of them."""
    if key_count == 1:
        return choose(index, budget, None)
    # Keys must stop at the same row. Where each has its even share, together they have enough.
    even_shares = choose(index, _divided_up(budget, key_count), None)
    enough = max(stats.read for stats, _ in even_shares)

    def tokens_in_first(rows: int) -> int:
        return tokens_in(choose(index, None, rows))

    fewest = 1 + bisect_left(range(1, enough + 1), budget, key=tokens_in_first)
    return choose(index, None, max(min(fewest, enough), 1))


def _divided_up(amount: int, divisor: int) -> int:
    return (amount + divisor - 1) // divisor
