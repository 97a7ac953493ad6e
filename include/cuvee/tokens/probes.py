"""Inputs on which tokenizers and template engines tend to disagree."""

from typing import Any

TEXTS = (
    "Hello, world! It's 12345678 o'clock; THEY'RE   late.\n\n\tdef f(x):\r\n        return x**2\n",
    " leading and trailing  ",
    "e\u0301 A\u030a \u212b \u1100\u1161\u11a8 \ufb01 \u00bd \uff21\uff22 \u0130\u017f\u1e9e",
    "日本語のテキスト、中文。 Привет, мир! مرحبا بالعالم हिन्दी ภาษาไทย ١٢٣",
    "👩\u200d👩\u200d👧 🇺🇦 \U0001fae8 \U00031350 \U0001e4d0 \U000e0001 \U0010ffff",
    "a\u00a0b\u2028c\u3000d\u200be\ufefff\u0085g\x0bh\x0c\u180e",
    "nul\x00 bell\x07 eot\x04 gs\x1d del\x7f",
    "=" * 300 + " " * 200 + "\n" * 50 + "9" * 100 + "ab" * 200,
    " ".join(mark * length for mark in "_-." for length in (9, 16, 23, 38, 52, 66, 75)),
    "https://example.com/a_b?c=d&e=%20#f </div> <|not_a_token|> <think>",
)

_CALL = {"name": "probe_call", "arguments": {"place": "Tromsø <&>", "depth": 1e-7, "exact": True}}
PROBE_CALL_NAME = "probe_call"
PROBE_TOOL_NAME = "probe_tool"
TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {
            "name": PROBE_TOOL_NAME,
            "description": "Finds a depth",
            "parameters": {
                "type": "object",
                "properties": {"place": {"type": "string", "description": "Where"}},
                "required": ["place"],
            },
        },
    }
]
PLAIN: list[dict[str, Any]] = [
    {"role": "user", "content": " How deep is it?\n"},
    {"role": "assistant", "content": "Quite deep. "},
]
WITH_REASONING: list[dict[str, Any]] = [
    {"role": "system", "content": "Be brief."},
    *PLAIN,
    {"role": "user", "content": "In metres?"},
    {"role": "assistant", "content": "Forty.", "reasoning_content": "Convert it."},
]
WITH_CALL: list[dict[str, Any]] = [
    PLAIN[0],
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "abcdefghi", "type": "function", "function": _CALL}],
    },
    {"role": "tool", "tool_call_id": "abcdefghi", "content": "40"},
    PLAIN[1],
]
CONVERSATIONS = ((PLAIN, None), (PLAIN, TOOLS), (WITH_REASONING, None), (WITH_CALL, TOOLS))


def texts_with(special_tokens: list[str]) -> list[str]:
    """The probe texts, and more that put a tokenizer's first special tokens among other text."""
    return [*TEXTS, *(f"{token} a{token}b \n{token}" for token in special_tokens[:8])]
