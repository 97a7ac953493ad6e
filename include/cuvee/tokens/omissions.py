"""Notices what a chat template leaves out of a conversation."""

from dataclasses import dataclass
from json.encoder import encode_basestring

from cuvee.spec.reasons import Changed
from cuvee.tokens import probes
from cuvee.tokens.chat import ChatRenderer, Messages
from cuvee.tokens.time_limit import RenderLimitError

_NEEDLE_LENGTH = 48


@dataclass(frozen=True)
class TemplateHabits:
    """What a template never prints.

    It is found by probing, because a tool's name in a row's text may come from its schema or from
    its call.
    """

    omits_tools: bool
    omits_calls: bool


def template_habits(renderer: ChatRenderer) -> TemplateHabits:
    """Find out whether a template prints the schemas of tools, and calls to them."""

    def omits(name: str, messages: Messages) -> bool:
        try:
            return name not in renderer.render(messages, probes.TOOLS)
        except RenderLimitError:
            raise
        except Exception:
            # A template that refuses such rows loses nothing silently.
            return False

    return TemplateHabits(
        omits_tools=omits(probes.PROBE_TOOL_NAME, probes.PLAIN),
        omits_calls=omits(probes.PROBE_CALL_NAME, probes.WITH_CALL),
    )


def omissions(
    messages: Messages, has_tools: bool, text: str, habits: TemplateHabits, reasoning_kept: bool
) -> set[Changed]:
    """Name what a conversation has that its rendered `text` lacks, for the ledger."""
    found, search = set(), _Search(text)
    # Only a search of the whole text shows that something is missing, so one such is enough.
    lacks_reasoning = False
    if has_tools and habits.omits_tools:
        found.add(Changed.TOOLS_OMITTED)
    for message in messages:
        content = message["content"]
        reasoning = message.get("reasoning_content")
        if reasoning and not reasoning_kept:
            found.add(Changed.REASONING_STRIPPED)
        elif reasoning and not lacks_reasoning:
            lacks_reasoning = not search.finds(reasoning)
        if message["role"] == "assistant" and "</think>" in content:
            thought, _, content = content.rpartition("</think>")
            if not lacks_reasoning:
                lacks_reasoning = not search.finds(thought.replace("<think>", "", 1))
        if content and not search.finds(content):
            found.add(Changed.CONTENT_OMITTED)
        if habits.omits_calls and "tool_calls" in message:
            found.add(Changed.TOOL_CALLS_OMITTED)
    if lacks_reasoning:
        found.add(Changed.REASONING_OMITTED)
    return found


class _Search:
    """Looks for a conversation's pieces in its text. Most lie just after the one before."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._last_found = 0

    def finds(self, piece: str) -> bool:
        """Whether the text has the end of this piece anywhere, as it is or escaped as JSON."""
        text = self._text
        # The end, because traces often open with the same words.
        needle = piece[-_NEEDLE_LENGTH:].strip() or piece.strip()[-_NEEDLE_LENGTH:]
        position = text.find(needle, self._last_found)
        if position >= 0:
            self._last_found = position
            return True
        if text.find(needle, 0, self._last_found + len(needle)) >= 0:
            return True
        escaped = encode_basestring(needle)[1:-1]
        return escaped != needle and escaped in text
