"""A second SeaweedFS as a source's server, and a proxy for the ways in which servers differ."""

import json
import random

import boto3
import pytest

from cuvee.core.errors import BlendError, SourceError, StoreError, TransientError
from cuvee.runners.airflow.embedded import embedded_airflow
from cuvee.runners.airflow.follow import follow, trigger
from cuvee.store import open_store
from cuvee.store import s3 as s3_store
from tests.support.data import jsonl, text_rows
from tests.support.flaky import Proxy
from tests.support.media import CAPTIONS, ENERGON, captions, picture
from tests.support.project import Published
from tests.support.servers import SeaweedFS

pytestmark = pytest.mark.xdist_group("other-s3")
ROWS = text_rows(50)
TEXTS = [row["text"] for row in ROWS]
CONDITIONS = ("If-Match", "If-None-Match")


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Its objects are open to anyone, and the store's account is unknown to it."""
    server = SeaweedFS(tmp_path_factory.mktemp("other"), is_public=True)
    files = {
        "web/a.jsonl": jsonl(ROWS),
        "exam.jsonl": jsonl(ROWS[:1]),
        "photos/metadata.jsonl": jsonl([{"file_name": "0.png", "text": "zero"}]),
        "photos/0.png": picture(0),
    }
    server.start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in server.environment.items():
                patch.setenv(name, value)
            for key, data in files.items():
                open_store("s3://cuvee").put(key, data)
        yield server
    finally:
        server.stop()


@pytest.fixture
def proxy(seaweedfs, s3, monkeypatch):
    with Proxy(seaweedfs.ports[3], fails=False) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


def test_a_public_bucket_on_another_server_feeds_a_private_store(project, other, s3):
    own = {"s3": {"endpoint_url": other.url, "anonymous": True}}
    exam = {"decontaminate": {"path": "s3://cuvee/exam.jsonl", "field": "text", **own}}
    project.blend(
        {"path": "s3://cuvee/web", "curation": [exam], **own},
        {"path": "s3://cuvee/photos", **CAPTIONS, **own},
        **ENERGON,
    )
    built = project.build(s3, workers=2)
    assert (built.texts(), captions(built, 1)) == (TEXTS[1:], ["zero"])
    project.blend({"path": "s3://cuvee/web", "s3": {"endpoint_url": other.url}})
    with pytest.raises(SourceError, match=r"hint: .*`anonymous`"):
        project.build(s3)


def test_one_address_on_two_servers_is_pinned_twice(project, other, s3):
    open_store("s3://cuvee").put("web/a.jsonl", jsonl(ROWS[:5]))
    own = {"endpoint_url": other.url, "anonymous": True}
    project.blend("s3://cuvee/web", {"path": "s3://cuvee/web", "s3": own})
    project.cuvee("lock", project.path)
    built = project.build(locked=True)
    assert (built.texts(0), built.texts(1)) == (TEXTS[:5], TEXTS)


def test_a_profile_brings_its_keys_and_its_server(project, other, s3, monkeypatch):
    keys = f"aws_access_key_id={other.key}\naws_secret_access_key={other.secret}"
    config = project.write("aws", f"[profile partner]\n{keys}\nendpoint_url={other.url}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    project.blend({"path": "s3://cuvee/web", "s3": {"profile": "partner"}})
    built = project.build(s3)
    assert built.texts() == TEXTS
    project.blend({"path": "s3://cuvee/web", "s3": {"profile": "partnr"}})
    with pytest.raises(SourceError, match="partnr"):
        project.build(s3)
    # How the files are reached is no part of the release.
    project.blend({"path": "s3://cuvee/web", "s3": {"endpoint_url": other.url, "anonymous": True}})
    assert project.build().identity() == built.identity()


def test_an_airflow_connection_reaches_the_source_and_no_file(project, other, s3, monkeypatch):
    partner = {"conn_type": "aws", "login": other.key, "password": other.secret}
    partner["extra"] = {"endpoint_url": other.url}
    monkeypatch.setenv("AIRFLOW_CONN_PARTNER", json.dumps(partner))
    project.blend({"path": "s3://cuvee/web", "s3": {"connection": "partner"}})
    with pytest.raises(SourceError, match="this is no Airflow task"):
        project.build(s3)
    home = project.folder / "airflow"
    with embedded_airflow(home, project.path, store=s3) as server:
        built = Published(follow(server, trigger(server, "mix", {})))
    assert built.texts() == TEXTS
    kept = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    kept += [built.store.read(stat.key) for f in ("runs", "blends") for stat in built.store.walk(f)]
    assert not any(other.secret.encode() in data for data in kept)


def test_a_requester_pays_bucket(project, proxy, s3):
    def refuse_unless_paid(method, path, headers, body):
        is_paid = {name.lower(): value for name, value in headers.items()}.get(
            "x-amz-request-payer"
        )
        return None if is_paid == "requester" else (403, "AccessDenied")

    open_store(s3).put("a.jsonl", jsonl(ROWS))
    proxy.intercept = refuse_unless_paid
    project.blend(s3)
    with pytest.raises(SourceError, match=r"hint: .*`requester_pays`"):
        project.build()
    project.blend({"path": s3, "s3": {"requester_pays": True, "region": "eu-west-1"}})
    assert project.build().texts() == TEXTS


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ({"path": "a.jsonl", "s3": {"anonymous": True}}, "needs a `path` that starts with `s3://`"),
        ({"s3": {"anonymous": True, "profile": "p"}}, "both `anonymous` and `profile`"),
        ({"s3": {"anonymous": True, "requester_pays": True}}, "needs an account"),
        ({"s3": {"endpoint_url": "minio:9000"}}, "should be an address"),
        ({"s3": {"endpoint_url": "https://me:hunter22@minio"}}, "must not hold credentials"),
        ({"s3": {"endpoint": "https://minio"}}, "did you mean `endpoint_url`"),
    ],
)
def test_wrong_settings_are_refused(project, source, problem):
    project.blend({"path": "s3://cuvee/web", **source})
    with pytest.raises(BlendError, match=problem) as caught:
        project.build()
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize("ignored", CONDITIONS)
def test_a_server_that_ignores_a_condition_is_found_out_at_once(project, s3, monkeypatch, ignored):
    # The conditions are signed, so they are taken out before the request is made.
    def drop_condition(params, **_):
        params.pop(ignored.replace("-", ""), None)

    new_client = boto3.Session.client

    def careless_client(*arguments, **options):
        client = new_client(*arguments, **options)
        client.meta.events.register("before-parameter-build.s3.PutObject", drop_condition)
        return client

    monkeypatch.setattr(boto3.Session, "client", careless_client)
    monkeypatch.setenv("AWS_CARELESS_ABOUT", ignored)
    project.write("a.jsonl", ROWS)
    project.blend("a.jsonl")
    with pytest.raises(StoreError, match="does not honour conditional writes"):
        project.build(s3)
    assert [open_store(s3).children(name) for name in ("tokenizers", "parts")] == [[], []]


def test_a_501_is_final(project, proxy, s3):
    def refuse_conditions(method, path, headers, body):
        return (501, "NotImplemented") if set(CONDITIONS) & set(headers) else None

    proxy.intercept = refuse_conditions
    project.write("a.jsonl", ROWS)
    project.blend("a.jsonl")
    with pytest.raises(StoreError, match="does not honour conditional writes"):
        project.build(s3)
    assert [method for method, _ in proxy.requests].count("PUT") == 1
    proxy.intercept = lambda *request: (501, "NotImplemented")
    with pytest.raises(StoreError, match="lacks that feature"):
        open_store(s3).put("key", b"")


def test_a_409_is_tried_again(project, proxy, s3, monkeypatch):
    refused = []

    def conflict_at_first(method, path, headers, body):
        if set(CONDITIONS) & set(headers) and (path, body) not in refused:
            refused.append((path, body))
            return 409, "ConditionalRequestConflict"
        return None

    proxy.intercept = conflict_at_first
    project.write("a.jsonl", ROWS)
    project.blend("a.jsonl")
    built = project.build(s3)
    assert (built.texts(), built.result.latest) == (TEXTS, "moved")
    assert any(path.endswith("manifest.json") for path, _ in refused)
    monkeypatch.setattr(s3_store, "_CONFLICT_ATTEMPTS", 2)
    proxy.intercept = lambda *request: (409, "ConditionalRequestConflict")
    with pytest.raises(TransientError):
        open_store(s3).create("key", b"")


def test_the_parts_of_an_upload_are_equal_however_many(monkeypatch):
    sizes = []

    class Counter:
        def create_multipart_upload(self, **request):
            return {"UploadId": "1"}

        def upload_part(self, **request):
            sizes.append((request["PartNumber"], len(request["Body"])))
            return {"ETag": ""}

        complete_multipart_upload = abort_multipart_upload = create_multipart_upload

    # No server takes parts this small, and 2,000 of the real size are 32 GiB.
    monkeypatch.setattr(s3_store, "client", Counter)
    monkeypatch.setattr(s3_store, "PIECE_SIZE", 10)
    store = open_store("s3://bucket/prefix")
    store.put("large", bytes(45_003))
    assert [size for _, size in sorted(sizes)] == [10] * 4500 + [3]
    with pytest.raises(StoreError, match="that one upload can hold"):
        store.put("too large", bytes(100_001))


def test_a_file_that_is_expected_to_be_huge_has_larger_parts(proxy, s3):
    sizes, data = [], random.Random(0).randbytes(45 * 2**20)
    proxy.intercept = lambda method, path, headers, body: sizes.append(len(body))
    with open_store(s3).writer("large", expected_size=10 * 2**30) as write:
        write(data)
    assert sorted(size / 2**20 for size in sizes if size > 2**20) == [3, 21, 21]
    assert open_store(s3).read("large") == data


def test_an_archived_object_says_so(project, proxy, s3):
    def refuse_reading(method, path, headers, body):
        return (403, "InvalidObjectState") if path.endswith("a.jsonl") else None

    open_store(s3).put("a.jsonl", jsonl(ROWS))
    proxy.intercept = refuse_reading
    project.blend(s3)
    with pytest.raises(SourceError, match=r"a\.jsonl is archived.*\n\nhint: restore it"):
        project.build()
