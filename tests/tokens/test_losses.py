"""Whether a turn's calls reached the text does not depend on where the search begins."""

from types import SimpleNamespace

from cuvee.tokens.losses import call_fault

HABITS = SimpleNamespace(omits_calls=False, omits_later_calls=False)


def test_a_name_that_overlaps_itself_is_counted_alike_from_anywhere():
    message = {"tool_calls": [{"name": "aa", "arguments": {}}] * 3}
    for near in range(6):
        assert call_fault(message, "a" * 5, HABITS, near) == "leaves out a tool call"
        assert call_fault(message, "a" * 6, HABITS, near) is None
