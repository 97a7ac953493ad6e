"""A row as a line of the JSONL output."""

from typing import Any

import msgspec

from cuvee.curation.sample import Sample, reason_label
from cuvee.spec.reasons import Dropped, RowError


def record_of(sample: Sample, columns: tuple[str, ...], content_field: str) -> bytes:
    """The row's `columns`, or by default its content. A null counts among the sample's changes."""
    if not sample.messages:
        content = ["text"]
    elif sample.tools:
        content = ["messages", "tools"]
    else:
        content = ["messages"]
    # Under its own name too, the content is what the steps made of it.
    made: dict[str, Any] = {}
    if content_field != "text" and content_field in columns:
        made[content_field] = sample.prepared_messages or sample.text
    if sample.messages and {"input", "output"} & set(columns):
        made["input"], made["output"] = _prompt_and_completion(sample)
    record = {
        name: made[name] if name in made else _value(sample, name) for name in columns or content
    }
    sample.changes.update(null_label(name) for name, value in record.items() if value is None)
    return as_json(record) + b"\n"


def as_json(record: dict[str, Any]) -> bytes:
    """A record on one line, whatever types its source gave it."""
    return msgspec.json.encode(record, enc_hook=_as_text)


def null_label(column: str, output: str = "jsonl") -> str:
    """The change under which a row is counted if it lacks a column that an output copies."""
    return reason_label(output, f"null_{column}")


def _as_text(value: Any) -> str:
    """For Parquet's types that JSON lacks, such as times in nanoseconds."""
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


def _value(sample: Sample, name: str) -> Any:
    if name == "text":
        return sample.templated
    if name == "completion_token_count":
        return sample.completion_tokens
    if sample.messages and name in ("messages", "tools"):
        return sample.prepared_messages if name == "messages" else sample.tools
    return sample.column(name)


def _prompt_and_completion(sample: Sample) -> tuple[str, str]:
    prompt = sample.render(sample.messages[: sample.last_answer], prompt=True)
    if not sample.templated.startswith(prompt):
        # Cutting at the prompt's length would then garble the answer.
        raise RowError(Dropped.TEMPLATE_ERROR, "the conversation does not begin as its prompt does")
    return prompt, sample.templated[len(prompt) :]
