"""A user's program, written against commit 969ba0d. It must keep running as it is: never edit it.

It runs in a copy of the recorded `text` folder, and takes the path of a fastText language model.
"""

import json
import sys
from pathlib import Path

from cuvee.spec.loading import load_blend
from cuvee.steps.tickets import Request, Result

import cuvee.train
from cuvee.compat.llama_nemotron_curation import command as curate_reasoning
from cuvee.compat.megatron_preprocess_data import megatron_preprocess_data
from cuvee.compat.prepare_megatron_data_blend import prepare_megatron_data_blend
from cuvee.curation.sample import Sample
from cuvee.releases.catalog import open_release
from cuvee.runners.airflow.dags import blend_dags, release_asset
from cuvee.runners.airflow.discovery import raise_blend_errors
from cuvee.runners.local import build
from cuvee.spec import errors
from cuvee.store import open_store

TEAM_STEP = """
from cuvee.curation.sample import Sample

class Popular:
    version = "1"
    columns = ("stars",)

    def __init__(self, min_stars=10):
        self.min_stars = min_stars

    def __call__(self, sample: Sample):
        assert (sample.messages, sample.tools, sample.templated) == ([], None, sample.text)
        sample.rewrite(str.upper, "louder")
        return "few_stars" if sample.column("stars") < self.min_stars else None
"""


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def install_team_step():
    write("site/team_steps.py", TEAM_STEP)
    write("site/team-1.dist-info/METADATA", "Name: team\nVersion: 1\n")
    points = "[cuvee.curation]\npopular = team_steps:Popular\n"
    write("site/team-1.dist-info/entry_points.txt", points)
    sys.path.append(str(Path("site").absolute()))


def build_and_open():
    write("own.jsonl", '{"text": "one", "stars": 9}\n{"text": "two", "stars": 2}\n')
    steps = "curation: [{popular: {min_stars: 5}}]"
    write("own.yaml", f"tokenizer: ../tokenizer\n{steps}\nsources: [{{path: own.jsonl}}]")
    file = load_blend("own.yaml")
    assert (file.blend.name, file.blend.sources[0].name) == ("own", "own")
    request = Request(blend="own.yaml", store="own-store", label="trial", requested_by="tests")
    result = build(request, workers=1, watch=lambda progress: None)
    assert isinstance(result, Result)
    assert (result.latest, result.engine, result.parts.built) == ("experiment", "fastokens", 1)
    store = open_store(result.store)
    release = open_release(store, f"own@{result.release}")
    (source,) = release.manifest.sources
    assert source.rows.dropped == {"popular.few_stars": 1}
    assert source.rows.changed == {"popular.louder": 1}
    assert len(store.read(f"{source.shards[0].prefix}.bin")) == 2 * source.tokens
    assert Path(result.data_blend).read_text() == f"1 {store.uri(source.shards[0].prefix)}\n"
    assert callable(Sample.rewrite)


def catch_errors():
    kinds = ("Blend", "Source", "Tokenizer", "Store", "NewerFormat", "Quality", "Training")
    for kind in (*kinds, "Transient"):
        assert issubclass(getattr(errors, f"{kind}Error"), errors.CuveeError)
    try:
        open_release(open_store("own-store"), "missing")
    except errors.StoreError as error:
        problem = f"{error.message}; {error.hint}"
    assert "`missing`" in problem


def use_drop_ins(language_model):
    prefixes = megatron_preprocess_data(
        jsonl_paths="own.jsonl", tokenizer_name_or_path="../tokenizer", output_dir="loose"
    )
    assert prefixes == ["loose/own_text"]
    source = "{path: own.jsonl, content_field: text, weight: 2}"
    write("modelopt.yml", f"tokenizer: ../tokenizer\noutput_dir: out\nsources: [{source}]")
    assert prepare_megatron_data_blend("modelopt.yml") == [(2, "out/00_own/own_text")]
    row = {
        "input": [{"role": "user", "content": "When does the ferry leave in the morning?"}],
        "output": "It leaves at six, unless the weather is bad.",
        "reasoning": "off",
        "system_prompt": "detailed thinking off",
        "used_in_training": "Nano",
    }
    write("sft/chat.jsonl", json.dumps(row))
    flags = "--input-dir sft --output-dir curated --tokenizer ../tokenizer --lang-id-model-path"
    curate_reasoning([*flags.split(), language_model])
    assert json.loads(Path("curated/training.jsonl").read_text())["completion_token_count"] > 0


def draw_dags():
    raise_blend_errors(Path("own.yaml"))
    dag = blend_dags(Path("own.yaml"))["cuvee_own"]
    tasks = {"resolve", "00_own.plan", "00_own.download", "00_own.process", "select", "assemble"}
    tasks |= {"validate.structure", "validate.expectations", "publish", "announce"}
    assert set(dag.task_ids) >= tasks
    fields = {"refresh", "locked", "accept_drift", "label", "target_tokens", "weights", "seed"}
    assert set(dag.params) >= fields
    assert release_asset("own").name == "cuvee_own"


def find_trainer_classes():
    names = ("PreTrainingDataModule", "FineTuningDataModule", "PackedSequenceSpecs")
    for name in (*names, "energon_loader"):
        assert name in cuvee.train.__all__
        if "--with-torch" in sys.argv:
            assert callable(getattr(cuvee.train, name))


if __name__ == "__main__":
    install_team_step()
    build_and_open()
    catch_errors()
    use_drop_ins(sys.argv[1])
    draw_dags()
    find_trainer_classes()
    print("all done")
