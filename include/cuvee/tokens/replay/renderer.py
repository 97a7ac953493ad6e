"""Keeps a template's recordings, as a tree of steps for each shape of row, and replays them."""

import threading
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from jinja2 import nodes

from cuvee.core.utf8 import require_unicode
from cuvee.tokens.chat import ChatRenderer, Messages, Variables
from cuvee.tokens.fast_templates.values import GiveUpError
from cuvee.tokens.replay.operations import RecordingSandbox, require_constant
from cuvee.tokens.replay.recording import (
    Compute,
    Recording,
    Step,
    Values,
    filling_in,
    outcome_of,
    require_few_placeholders,
)
from cuvee.tokens.replay.rewriting import rewrite
from cuvee.tokens.replay.shapes import divide, with_placeholders
from cuvee.tokens.turns import Turn

# A recording costs as much as dozens of renderings. So one is made only for what has come several
# times, and past the first few, only as the rows that have gone by pay for it.
MISSES_BEFORE_RECORDING = 8
_FREE_RECORDINGS = 32
_ROWS_PER_RECORDING = 500
# These bound the memory.
_MOST_STEPS_KEPT = 20_000
_MOST_MISSES_KEPT = 50_000
_LONGEST_CONSTANT = 256
# Ends the steps of a recording that was given up.
_UNRECORDABLE = object()


class Replayed(NamedTuple):
    """What a recording gave for one row."""

    text: str
    turns: list[Turn]
    """Empty unless they were asked for."""
    is_first_use: bool
    """No row has been through this recording before, so it is yet to be audited."""


@dataclass(slots=True)
class Ending:
    """The output of a recording: its text, divided wherever a turn starts or ends."""

    segments: list[Compute]
    turns: list[Turn]
    """Each starts and ends at the start of a segment, which is given by its number."""
    uses: int = 0

    def filled(self, values: Values) -> tuple[str, list[Turn]]:
        """A row's text, and where its turns lie in that."""
        if not self.turns:
            return self.segments[0](values), []
        texts = [fill(values) for fill in self.segments]
        starts = [0, *accumulate(map(len, texts))]
        return "".join(texts), [(at, starts[start], starts[end]) for at, start, end in self.turns]


class _RecordingRenderer(ChatRenderer):
    sandbox_class = RecordingSandbox
    environment: RecordingSandbox

    def prepare(self, tree: nodes.Template) -> None:
        rewrite(self.environment, tree)
        super().prepare(tree)


class Replayer:
    """Renders as a `ChatRenderer` does, unaudited, those rows that it has a recording for."""

    def __init__(self, exact: ChatRenderer) -> None:
        self._exact = exact
        self._shapes: dict[Hashable, Any] = {}
        self._misses = Counter[int]()
        self._rows = self._recordings = self._steps_kept = 0
        # The sandbox has one recording at a time. No one waits for it, so a fork cannot hang on it.
        self._recorder_lock = threading.Lock()

    def replay(
        self,
        messages: Messages,
        tools: Messages | None,
        prompt: bool,
        variables: Variables,
        with_turns: bool,
    ) -> Replayed | None:
        """Render a row. None if it is left to another renderer, as is any that has an error."""
        self._rows += 1
        row = [messages, tools, variables]
        shape: list[object] = [prompt, with_turns]
        values: Values = []
        try:
            divide(row, shape, values)
            branches, depth = self._shapes, 0
            outcome: Hashable = tuple(shape)
            while type(found := branches.get(outcome)) is Step:
                branches, depth = found.then, depth + 1
                outcome = found.compute(values)
                if type(outcome) is not bool:
                    outcome = outcome_of(outcome, values)
            if type(found) is Ending:
                text, turns = found.filled(values)
                require_unicode(text)
                found.uses += 1
                return Replayed(text, turns, found.uses == 1)
        except MemoryError:
            raise
        except Exception:
            return None
        is_wanted = found is None and self._is_worth_recording(hash((id(branches), outcome)))
        if is_wanted and self._recorder_lock.acquire(blocking=False):
            try:
                steps, ending = self._record(row, prompt, with_turns)
            finally:
                self._recorder_lock.release()
            # The steps up to `depth` are those that this row has just taken.
            for step, next_outcome in steps[depth:]:
                branches[outcome] = step
                branches, outcome = step.then, next_outcome
            branches[outcome] = ending
        return None

    def _is_worth_recording(self, branch: int) -> bool:
        """Count a row that has reached a branch with no recording, and say whether to make one."""
        if len(self._misses) > _MOST_MISSES_KEPT:
            self._misses.clear()
        self._misses[branch] += 1
        return (
            self._misses[branch] >= MISSES_BEFORE_RECORDING
            and self._recordings < _FREE_RECORDINGS + self._rows // _ROWS_PER_RECORDING
            and self._steps_kept < _MOST_STEPS_KEPT
            and self._recorder is not None
        )

    def _record(
        self, row: list[Any], prompt: bool, with_turns: bool
    ) -> tuple[list[tuple[Step, Hashable]], object]:
        """Run the template on a row's placeholders. Returns its steps, and how they end."""
        recorder = self._recorder
        assert recorder is not None
        recording = recorder.environment.recording = Recording()
        ending = _UNRECORDABLE
        try:
            messages, tools, variables = with_placeholders(row, recording.placeholder, _constant)
            if with_turns:
                ending = _ending(*recorder.render_turns(messages, tools, variables))
            else:
                ending = _ending(recorder.render(messages, tools, prompt, variables), [])
        except MemoryError:
            raise
        except Exception:
            # If the error is the template's own, jinja2 will report it.
            pass
        self._recordings += 1
        self._steps_kept += len(recording.steps) + len(recording.values)
        return recording.steps, ending

    @cached_property
    def _recorder(self) -> _RecordingRenderer | None:
        exact = self._exact
        try:
            require_constant(exact.named_tokens)
            return _RecordingRenderer(exact.templates, exact.named_tokens, exact.today)
        except (GiveUpError, RecursionError, SyntaxError):
            # Rewriting nests a template more deeply, which Python may refuse.
            return None


def _constant(text: Any) -> str:
    """Accept a key, a role or a type that cannot be mistaken for a placeholder."""
    if type(text) is not str or len(text) > _LONGEST_CONSTANT:
        raise GiveUpError
    require_constant(text)
    return text


def _ending(text: str, turns: list[Turn]) -> Ending:
    require_few_placeholders(text)
    edges = sorted({edge for _, start, end in turns for edge in (start, end)})
    edges = [0, *edges, len(text)]
    segments = [filling_in(text[start:end]) for start, end in pairwise(edges)]
    return Ending(
        segments, [(at, edges.index(start), edges.index(end)) for at, start, end in turns]
    )
