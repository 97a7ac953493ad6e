"""The command's own behaviour. `tests/full/test_reasoning_recipe.py` checks what it writes."""

import json
from pathlib import Path

import pytest

from cuvee.compat.llama_nemotron_curation import command, parser, recipe
from cuvee.config.blend_file import load_blend
from cuvee.core.errors import CuveeError
from cuvee.spec.blend import Blend
from tests.support.curating import LANGUAGE_MODEL
from tests.support.data import turn

ROW = {
    "input": [turn("user", "When does the ferry leave the harbour in the morning?")],
    "output": "It leaves at six, unless the weather is bad.",
    "reasoning": "off",
    "system_prompt": "detailed thinking off",
    "used_in_training": "Nano",
}


def test_the_shipped_blend_is_the_commands_recipe():
    path = Path(__file__).parents[2] / "include/blends/llama-nemotron-reasoning.yaml"
    shipped = load_blend(path).blend
    options = parser().parse_args(["--input-dir=i", "--output-dir=o", "--lang-id-model-path=m"])
    options.lang_id_model_path = None
    made = Blend.model_validate(recipe(options, shipped.sources[0].location))
    assert made.model_dump() == shipped.model_dump()


def test_the_output_appears_whole_and_is_never_overwritten(project, monkeypatch, caplog):
    monkeypatch.chdir(project.folder)
    project.write("in/chat/a.jsonl", [ROW])
    project.write("in/code/b.jsonl", "not data")
    flags = ["--input-dir", "in", "--output-dir", "out", "--tokenizer", project.tokenizer]
    flags += ["--lang-id-model-path", LANGUAGE_MODEL, "--keep-columns", "reasoning"]
    for more, problem in (([], "b.jsonl is not"), (["--filename-filter", "x"], "has no .jsonl")):
        with pytest.raises(CuveeError, match=problem):
            command([*flags, *more])
        assert not (project.folder / "out").exists()
    command([*flags, "--filename-filter", "chat/", "mathz"])
    assert "no file's path has `mathz`" in caplog.text
    assert sorted(path.name for path in project.folder.iterdir()) == ["in", "out"]
    (written,) = (project.folder / "out").iterdir()
    assert list(json.loads(written.read_text())) == ["reasoning", "completion_token_count"]
    with pytest.raises(CuveeError, match="out exists"):
        command(flags)
