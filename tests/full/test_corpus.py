"""The 100 MB corpus and production-sized tokenizers."""

import json
import os
import subprocess
import sys
from bisect import bisect
from itertools import islice

import numpy as np
import pytest

from tests.support import awkward
from tests.support.project import reference

# A process of its own, so that transformers may use every core.
REFERENCE = """
import json, sys, numpy
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
texts = [json.loads(line)["text"] for line in open(sys.argv[2])]
with open(sys.argv[3], "wb") as file:
    for start in range(0, len(texts), 500):
        for ids in tokenizer(texts[start : start + 500], return_attention_mask=False).input_ids:
            file.write(numpy.array([len(ids) + 1, *ids, tokenizer.eos_token_id], "<i4").tobytes())
"""


def assert_equals_transformers(project, corpus):
    project.blend(str(corpus))
    built, target = project.build(workers=2), project.folder / "expected"
    environment = os.environ | {"TOKENIZERS_PARALLELISM": "true", "RAYON_NUM_THREADS": "0"}
    command = [sys.executable, "-c", REFERENCE, project.tokenizer, corpus, target]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    found = np.concatenate([part for ids in built.arrays() for part in ([len(ids)], ids)])
    assert np.array_equal(found, np.fromfile(target, "<i4"))
    return built


@pytest.mark.parametrize(("ninth", "name"), list(enumerate(["tekken", "llama3", "qwen"])))
@pytest.mark.long
def test_every_id_of_a_large_sample_equals_transformers(project, fixtures, ninth, name):
    project.tokenizer, corpus = str(fixtures / "tokenizers" / name), fixtures / "corpus/text.jsonl"
    # transformers takes minutes over all of it, so each tokenizer takes a sample unless asked.
    if not os.environ.get("CUVEE_WHOLE_CORPUS"):
        corpus = project.write("ninth.jsonl", b"".join(islice(corpus.open("rb"), ninth, None, 9)))
    built = assert_equals_transformers(project, corpus)
    assert (built.result.engine, built.result.warnings) == ("fastokens", [])
    awkward.assert_exact_on_awkward_strings(built, reference(project.tokenizer), examples=500)


@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google-t5/t5-small"]
)
@pytest.mark.long
def test_a_sample_of_the_corpus_equals_transformers(project, fixtures, name):
    project.tokenizer = name
    lines = (fixtures / "corpus/text.jsonl").read_bytes().split(b"\n")[::25]
    assert_equals_transformers(project, project.write("sample.jsonl", b"\n".join(lines).strip()))


@pytest.mark.parametrize("name", ["tekken", "llama3", "qwen"])
def test_conversations_equal_transformers(project, fixtures, name):
    project.tokenizer = str(fixtures / "tokenizers" / name)
    with (fixtures / "corpus/chat.jsonl").open() as file:
        rows = [json.loads(next(file)) for _ in range(400)]
    built = project.build_file(rows, content_field="messages", reasoning_content="native")
    apply = reference(project.tokenizer).apply_chat_template
    expected = [apply(row["messages"], tools=row.get("tools"))["input_ids"] for row in rows]
    assert built.documents() == expected


def test_two_percent_of_a_sorted_file_on_the_hub(project, hub, fixtures):
    data = b"".join(sorted((fixtures / "corpus/text.jsonl").open("rb")))
    hub.commit("acme/sorted", {"train.jsonl": data})
    project.tokenizer = str(fixtures / "tokenizers/tekken")
    project.blend(str(fixtures / "corpus/text.jsonl"))
    budget = project.build("whole", workers=2).sources[0]["tokens"] // 50
    project.blend({"hf_dataset": "acme/sorted"}, target_tokens=budget)
    quarters, edges = [0] * 4, [len(data) * n // 4 for n in (1, 2, 3)]
    for row in project.build().ledger():
        quarters[bisect(edges, row["offset"])] += row["tokens"] / budget
    print(f"downloaded {hub.data_bytes() / len(data):.1%}; tokens by quarter {quarters}")
    assert hub.data_bytes() < 0.15 * len(data)
    assert min(quarters) > 0.15
