"""The usual way to masks and packs: transformers on a tagged template, then first-fit."""

import json
import random
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from transformers import AutoTokenizer

OPENING = '{%- if message.role == "assistant" %}'
CLOSING = '{%- elif message.role == "user" or message.role == "system" %}'
HEADER = "<|im_start|>assistant\\n"


def tagged(template: str) -> str:
    """Nemotron 3's template, with the assistant's turn in `generation` tags."""
    before, _, rest = template.rpartition(OPENING)
    turn, _, after = rest.partition(CLOSING)
    turn = turn.replace(HEADER, "").replace("<|im_end|>\\n", "<|im_end|>")
    start, end = "{{- '" + HEADER + "' }}{%- generation %}", "{%- endgeneration %}{{- '\\n' }}"
    return before + OPENING + start + turn + end + CLOSING + after


def first_fit(sequences: list, length: int) -> list[list]:
    packs, rooms = [], []
    for sequence in sequences:
        size = len(sequence[0])
        at = next((at for at, room in enumerate(rooms) if room >= size), len(packs))
        if at == len(packs):
            packs.append([])
            rooms.append(length)
        packs[at].append(sequence)
        rooms[at] -= size
    return packs


def as_row(pack: list) -> dict:
    row = {"input_ids": [], "loss_mask": [], "seq_start_id": []}
    for ids, mask in pack:
        row["seq_start_id"].append(len(row["input_ids"]))
        row["input_ids"] += ids
        row["loss_mask"] += [*mask[1:], 0]
    return row


def main(data: str, tokenizer_folder: str, length: str, folder: str) -> None:
    tokenizer, sequences = AutoTokenizer.from_pretrained(tokenizer_folder), []
    template = tagged(tokenizer.chat_template)
    for row in map(json.loads, Path(data).read_bytes().splitlines()):
        for call in (c["function"] for m in row["messages"] for c in m.get("tool_calls") or ()):
            if isinstance(call["arguments"], str):
                call["arguments"] = json.loads(call["arguments"])
        found = tokenizer.apply_chat_template(
            row["messages"], row.get("tools"), None, template, return_assistant_tokens_mask=True
        )
        if len(found["input_ids"]) <= int(length):
            sequences.append((found["input_ids"], found["assistant_masks"]))
    random.Random(0).shuffle(sequences)
    rows = [as_row(pack) for pack in first_fit(sequences, int(length))]
    pq.write_table(pa.Table.from_pylist(rows), f"{folder}/training.idx.parquet")


if __name__ == "__main__":
    main(*sys.argv[1:])
