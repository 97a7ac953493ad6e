"""Notices what a chat template leaves out of a conversation, repeats, or escapes twice."""

from json.encoder import encode_basestring

from cuvee.sources.conversations.messages import Message, function_of
from cuvee.spec.notes import CORRECTED, note
from cuvee.spec.reasons import Changed
from cuvee.tokens.chat import Messages
from cuvee.tokens.habits import TemplateHabits
from cuvee.tokens.losses import NEEDLE_LENGTH, call_fault

# How much sooner than its length says a piece may end, and still be found at the first look.
_TRIMMED_AWAY = 2 * NEEDLE_LENGTH
_OTHER_TEMPLATE = "set `chat_template` to one that prints"
_EARLIER_REASONING = note(
    "the chat template leaves out the reasoning of earlier turns; `split_turns: true` makes a "
    "document of each answer, which keeps it"
)
_ALL_REASONING = note(
    "the chat template leaves out the reasoning; try another `reasoning_content`, or "
    f"{_OTHER_TEMPLATE} it"
)
_CONTENT = note(f"the chat template leaves out what a turn says; {_OTHER_TEMPLATE} every turn")
_RESULT = note(f"the chat template leaves out a tool's result; {_OTHER_TEMPLATE} results")
_TOOLS = note(f"the chat template leaves out the schemas of the tools; {_OTHER_TEMPLATE} them")
_REPEATED = note(f"the chat template repeats turns; {_OTHER_TEMPLATE} each once")
_ESCAPED_RESULT = note(
    "the chat template encodes a tool's JSON result twice, as a string; that is right only if "
    "the model will be served its results so"
)
_REASONING_TWICE = note(
    "a turn has its reasoning both in a field and in its content, so the text has it twice; "
    "set `reasoning_content: strip`"
)
_CALL_TWICE = note(
    "a turn has a tool call both in `tool_calls` and in its content, so the text has it twice; "
    "remove one from the data"
)


def omissions(
    messages: Messages, has_tools: bool, text: str, habits: TemplateHabits, reasoning_kept: bool
) -> set[str]:
    """Compare a conversation with its rendered `text`.

    Returns the changes for the ledger, and notes that say more and what to do.
    """
    found: set[str] = set()
    search = _Search(text)
    # Only a search of the whole text shows that something is missing, so one such is enough.
    lacking_reasoning: Message | None = None
    if has_tools and habits.omits_tools:
        found |= {Changed.TOOLS_OMITTED, _TOOLS}
    if habits.repeats_turns:
        found.add(_REPEATED)
    for message in messages:
        role, content = message["role"], message["content"]
        reasoning = message.get("reasoning_content")
        if reasoning and not reasoning_kept:
            found.add(Changed.REASONING_STRIPPED)
        elif reasoning and lacking_reasoning is None and not search.finds(reasoning):
            lacking_reasoning = message
        # One character is far quicker to look for.
        if role == "assistant" and "<" in content and "</think>" in content:
            thought, _, content = content.rpartition("</think>")
            if lacking_reasoning is None and not search.finds(thought.replace("<think>", "", 1)):
                if search.finds(thought):
                    # The answer only quotes the tags. Cuvee 0.1.0 counted its row as changed.
                    found.add(CORRECTED)
                else:
                    lacking_reasoning = message
            if reasoning and reasoning_kept and _is_twice(reasoning.strip(), thought, text):
                found.add(_REASONING_TWICE)
        if content and not search.finds(content):
            found |= {Changed.CONTENT_OMITTED, _RESULT if role == "tool" else _CONTENT}
        elif role == "tool" and (habits.omits_results or habits.escapes_results):
            found.update(_result_notes(content, habits))
        if "tool_calls" in message:
            found.update(_call_findings(message, text, habits, search.last_found))
    if lacking_reasoning is not None:
        is_earlier = habits.prints_last_reasoning and lacking_reasoning is not messages[-1]
        found |= {Changed.REASONING_OMITTED, _EARLIER_REASONING if is_earlier else _ALL_REASONING}
    return found


def _is_twice(reasoning: str, tagged: str, text: str) -> bool:
    return bool(reasoning) and reasoning in tagged and text.count(reasoning) > 1


def _result_notes(content: str, habits: TemplateHabits) -> list[str]:
    if habits.omits_results:
        return [_RESULT]
    if content.startswith(("{", "[")) and '"' in content:
        return [_ESCAPED_RESULT]
    return []


def _call_findings(message: Message, text: str, habits: TemplateHabits, near: int) -> list[str]:
    found: list[str] = []
    if habits.omits_answered_calls:
        found.append(Changed.TOOL_CALLS_OMITTED)
    if habits.omits_words_beside_calls and message["content"].rpartition("</think>")[2].strip():
        found.append(_CONTENT)
    if fault := call_fault(message, text, habits, near):
        found.append(note(f"the chat template {fault}; {_OTHER_TEMPLATE} such calls"))
    elif '"arguments"' in message["content"]:
        answer = message["content"].rpartition("</think>")[2]
        names = (function_of(call)["name"] for call in message["tool_calls"])
        if '"arguments"' in answer and any(f'"{name}"' in answer for name in names):
            found.append(_CALL_TWICE)
    return found


class _Search:
    """Looks for a conversation's pieces in its text. Most lie just after the one before."""

    __slots__ = ("_text", "last_found")

    def __init__(self, text: str) -> None:
        self._text = text
        self.last_found = 0

    def finds(self, piece: str) -> bool:
        """Whether the text has the end of this piece anywhere, as it is or escaped as JSON."""
        text = self._text
        # The end, because traces often open with the same words.
        needle = piece[-NEEDLE_LENGTH:].strip() or piece.strip()[-NEEDLE_LENGTH:]
        likely_start = self.last_found
        if len(piece) > _TRIMMED_AWAY:
            likely_start += len(piece) - _TRIMMED_AWAY
        position = text.find(needle, likely_start)
        if position >= 0:
            self.last_found = position
            return True
        if text.find(needle, 0, likely_start + len(needle)) >= 0:
            return True
        if "\\" not in text:
            return False
        escaped = encode_basestring(needle)[1:-1]
        return escaped != needle and escaped in text
