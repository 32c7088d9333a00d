import os
from datetime import datetime, timedelta, timezone
from uuid import uuid4

import pytest

from stepbox_client import ConflictError, NotFoundError, RefusedError, UnauthorizedError, WaitTimeoutError

AWKWARD = "a/b?c=d&e#f %2F+é☃"


def test_64_bit_integers_stay_exact(client):
    value = [2**64 - 1, -(2**63), 2**53 + 1, 0.5]
    run = client.start_and_wait("echo", {"value": value})
    assert run["output"] == value
    assert client.get_run(run["id"])["output"] == value


def test_text_outside_ascii_takes_only_its_own_bytes(client):
    value = "\u044f" * 400_000
    assert client.start_and_wait("echo", {"value": value})["output"] == value


def test_a_wait_times_out_and_a_signal_ends_the_run(client):
    with pytest.raises(WaitTimeoutError) as caught:
        client.start_and_wait("approval", timeout=0.05)
    run_id = caught.value.run["id"]
    client.signal(run_id, "answer", {"ok": True})
    assert client.wait(run_id, timeout=30)["output"] == {"ok": True}


def test_a_start_is_put_off_and_cancelled(client):
    run = client.start("approval", at=datetime.now(timezone.utc) + timedelta(hours=1))
    assert run["status"] == "queued"
    client.cancel(run["id"])
    assert client.wait(run["id"])["status"] == "cancelled"


def test_runs_are_listed_across_pages(client):
    labels = {"batch": f"{uuid4()} {AWKWARD}"}
    ids = [client.start_and_wait("echo", {"value": n}, labels=labels)["id"] for n in range(5)]
    assert len(client.list_runs(labels=labels, limit=2)["runs"]) == 2
    listed = client.iter_runs(labels=labels, status=["completed", "failed"], since="1h", page_size=2)
    assert sorted(run["id"] for run in listed) == sorted(ids)
    with pytest.raises(TypeError, match="lables"):
        client.list_runs(lables=labels)


def test_a_callers_key_arrives_unchanged_and_names_one_run(client):
    key = f"{uuid4()} {AWKWARD}"
    run = client.start("echo", {"value": 1}, idempotency_key=key)
    assert run["key"] == key
    assert client.start("echo", {"value": 1}, idempotency_key=key)["id"] == run["id"]
    assert [listed["id"] for listed in client.iter_runs(key=key)] == [run["id"]]
    with pytest.raises(ConflictError):
        client.start("echo", {"value": 2}, idempotency_key=key)


def test_text_cannot_change_the_route_or_add_a_header(client):
    run_id = client.start("approval")["id"]
    for suffix in ("?wait=1ms", "#", "/steps"):
        with pytest.raises(NotFoundError):
            client.get_run(run_id + suffix)
    for name in ("", ".", ".."):
        with pytest.raises(ValueError, match="not a name"):
            client.signal(run_id, name)
    for key in ("", " a", "a\r\nAccept: b"):
        with pytest.raises(ValueError, match="idempotency key"):
            client.cancel(run_id, idempotency_key=key)
    with pytest.raises(ValueError, match="equals sign"):
        client.start("approval", labels={"a=b": "c"})
    with pytest.raises(ValueError, match="JSON"):
        client.start("echo", {"value": float("nan")})


def test_blobs_go_up_and_down(client, tmp_path):
    content = os.urandom(600_000)
    (tmp_path / "up").write_bytes(content)
    handle = client.upload_blob(tmp_path / "up", "image/png")
    assert handle == client.upload_blob(content, "image/png")
    assert (handle["size"], handle["type"]) == (len(content), "image/png")
    assert client.download_blob(handle["blob"]) == content
    client.save_blob(handle, tmp_path / "down")
    with pytest.raises(NotFoundError):
        client.save_blob("sha256:" + "0" * 64, tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == content


def test_a_script_is_uploaded_deployed_and_run(client, fixtures):
    details = client.upload("numbers.py", (fixtures / "successor.py").read_bytes())
    flow = client.deploy("successor", (fixtures / "successor.yaml").read_text(), {"numbers": fixtures / "successor.py"})
    assert flow["components"] == {"numbers": details["digest"]}
    assert client.start_and_wait("successor", {"n": 2**64 - 2})["output"] == 2**64 - 1


def test_problems_become_typed_errors(client, connect):
    with pytest.raises(RefusedError) as caught:
        client.start("payment", {"order": 1})
    assert caught.value.diagnostics[0]["code"] in str(caught.value)
    with pytest.raises(NotFoundError, match="absent"):
        client.start("absent")
    with pytest.raises(UnauthorizedError):
        connect(token="sbx_unknown").list_runs()
