import json
import sys

import pytest

from cuvee import cli
from cuvee.core.errors import CuveeError
from tests.support.data import chat_rows, parquet, text_rows


@pytest.fixture
def cuvee(project, capsys, monkeypatch):
    """The command line, in this process, on the project's store."""
    monkeypatch.chdir(project.folder)

    def cuvee(*arguments):
        capsys.readouterr()
        try:
            cli.app(list(map(str, arguments)), standalone_mode=False)
        except CuveeError:
            print(capsys.readouterr().out, file=sys.stderr)
            raise
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return cuvee


@pytest.fixture
def built(project):
    """Three formats, a dropped row, a holdout and several shards a source."""
    project.write("web/a.jsonl", [{"text": ""}, *text_rows(300)])
    project.write("web/b.parquet", parquet(text_rows(300, seed=1), row_group_size=50))
    project.write("chat.jsonl", chat_rows(200))
    project.blend(
        {"path": "web", "weight": 3},
        {"path": "chat.jsonl", "content_field": "messages", "weight": 1},
        holdout={"valid": 0.1},
        outputs={"megatron": {"shard_size": "20KB"}},
    )
    return project.build()
