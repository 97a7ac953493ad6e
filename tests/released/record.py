"""Records what a released version stores and answers, for `test_released.py` to hold later ones to.

Run it once for a release, with that release's code first on the path:

    python -m tests.released.record /data/cuvee tests/released/COMMIT

The first folder is where the stores are built. They remember it, so it should be a neutral one.
"""

import gzip
import json
import os
import random
import shutil
import sys
from pathlib import Path

from tests.support import data, media
from tests.support.project import Project

# Each blend's commands, whose JSON is kept.
QUESTIONS = {
    "text": [
        "trace text --source web --document 7",
        "trace text --source web --split valid --document 0",
        "trace text --source notes --token 300",
        "trace text --file web/b.jsonl.gz --line 2",
    ],
    "chat": ["trace chat --source support --document 3", "trace chat --source maths --token 90"],
    "media": [
        "trace media --source photos --document 2",
        "trace media --source sounds --document 0",
    ],
}
_WORDS = [word for word in data.WORDS if word.isalpha() and word != "東京"]


def page(seed):
    """Prose that passes the web filters."""
    rng = random.Random(seed)
    lines = (" ".join(rng.choices(_WORDS, k=16)).capitalize() + " with that." for _ in range(5))
    return "\n".join(lines)


def write_text_blend(project):
    rows = [{"text": page(number), "score": number % 5} for number in range(40)]
    rows[1]["text"] += "\nWrite to someone@orchard.test about the river."
    rows[2]["text"] = "Too short."
    near_copy = {"text": rows[3]["text"] + "\nThe end of it.", "score": 4}
    project.write("web/a.jsonl", data.jsonl(rows[:25]) + b"{broken\n")
    project.write("web/b.jsonl.gz", gzip.compress(data.jsonl([rows[25], near_copy, *rows[26:]])))
    project.write("exam.jsonl", [{"question": rows[4]["text"].splitlines()[1]}])
    notes = [{"text": page(number)[:150]} for number in range(100, 160)]
    project.write("notes.parquet", data.parquet(notes, row_group_size=6))
    exam = {"decontaminate": {"path": "exam.jsonl", "field": "question"}}
    filters = ["gopher_quality", "gopher_repetition", "c4", "fineweb", "redact"]
    project.blend(
        {"name": "web", "path": "web", "weight": 3},
        {"path": "notes.parquet", "weight": 1, "max_samples": 30, "curation": [exam]},
        curation=[{"where": {"score": {"min": 1}}}, *filters, exam],
        dedup="near",
        holdout={"valid": 0.15, "test": 0.1},
        outputs={"megatron": {"shard_size": "4kB"}},
    )


def write_chat_blend(project):
    rows = data.chat_rows(24)
    rows[0]["messages"][1]["reasoning_content"] = "Count the lanterns."
    rows[1]["messages"].pop()
    project.write("support.jsonl", [*rows, rows[5]])
    sums = [[f"What is {number} + 2?", f"It is {number + 2}."] for number in range(12)]
    project.write("maths.csv", data.table([["question", "answer"], *sums]))
    project.blend(
        {"path": "support.jsonl", "content_field": "messages"},
        {"path": "maths.csv", "content_field": "messages"},
        dedup="exact",
        holdout={"valid": 0.2},
        outputs={"packed": {"length": 128, "format": ["parquet", "npy"]}, "jsonl": {}},
    )


def write_media_blend(project):
    members = {}
    for number in range(3):
        members[f"{number}.wav"] = media.sound(0.02, pitch=300 + number)
        members[f"{number}.txt"] = f"sound {number}".encode()
    project.write("sounds.tar", media.tar(members))
    fields = {"audio": "wav", "caption": "txt"}
    project.blend(
        media.captioned_folder(project, 6),
        {"path": "sounds.tar", "sample_type": "AudioSample", "fields": fields},
        tokenizer=None,
        **media.ENERGON,
    )


def main(folder, target):
    os.environ["LOGNAME"] = "tests"
    data.save_tiny_tokenizer(folder / "tokenizer")
    writers = {"text": write_text_blend, "chat": write_chat_blend, "media": write_media_blend}
    for name, write in writers.items():
        project = Project(folder / name, "../tokenizer")
        project.path = project.folder / f"{name}.yaml"
        write(project)
        project.cuvee("lock", project.path.name)
        project.cuvee("build", project.path.name, "--locked")
        commands = [f"{verb} {name}" for verb in ("inspect", "verify", "releases")]
        answers = {
            command: json.loads(project.cuvee(*command.split(), "--json").stdout)
            for command in (*commands, *QUESTIONS[name])
        }
        project.write("answers.json", json.dumps({"folder": str(folder), "answers": answers}))
    shutil.copytree(folder, target)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
