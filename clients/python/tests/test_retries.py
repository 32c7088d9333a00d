import os
from uuid import uuid4

import pytest

from stepbox_client import NoAnswerError, NotFoundError, OverQuotaError, UnavailableError


@pytest.fixture
def proxied(connect, proxy):
    return connect(proxy.url)


def test_a_start_whose_answers_are_lost_makes_one_run(proxied, proxy):
    labels = {"case": str(uuid4())}
    proxy.faults = ["lose", "cut"]
    assert proxied.start_and_wait("echo", {"value": 7}, labels=labels)["output"] == 7
    assert proxy.keys == [proxy.keys[0]] * 3
    assert proxied.list_runs(labels=labels)["count"] == 1


def test_a_start_that_arrives_after_its_retry_makes_no_second_run(connect, client, proxy):
    labels = {"case": str(uuid4())}
    proxy.faults = ["hold"]
    run = connect(proxy.url, timeout=0.5).start("echo", {"value": 7}, labels=labels)
    client.wait(run["id"])
    assert proxy.deliver_held() == [200]
    assert client.list_runs(labels=labels)["count"] == 1


def test_an_event_whose_answer_is_lost_is_published_once(proxied, proxy):
    order = str(uuid4())
    run = proxied.start("payment", {"order": order})
    proxy.faults = ["lose"]
    proxied.publish("paid", 1, key=order)
    proxied.publish("paid", 2, key=order)
    assert proxied.wait(run["id"], timeout=30)["output"] == [1, 2]


def test_a_signal_and_a_cancel_whose_answers_are_lost_succeed_once(proxied, proxy):
    signalled, cancelled = proxied.start("approval")["id"], proxied.start("approval")["id"]
    proxy.faults = ["lose", None, "lose"]
    proxied.signal(signalled, "answer", 1)
    proxied.cancel(cancelled)
    assert len(proxied.wait(signalled)["actions"]) == 1
    assert len(proxied.wait(cancelled)["actions"]) == 1


def test_a_deploy_whose_answer_is_lost_makes_one_version(proxied, proxy, fixtures):
    name = f"flow-{uuid4().hex}"
    proxy.faults = ["lose"]
    assert proxied.deploy(name, (fixtures / "echo.yaml").read_text().replace("echo", name))["version"] == 1


def test_a_transfer_that_breaks_off_begins_again(proxied, proxy, tmp_path):
    content = os.urandom(600_000)
    path = tmp_path / "blob"
    path.write_bytes(content)
    proxy.faults = ["lose", None, "cut", None, "cut", None, *["cut"] * 4]
    handle = proxied.upload_blob(path)
    assert proxied.download_blob(handle) == content
    proxied.save_blob(handle, path)
    with pytest.raises(NoAnswerError):
        proxied.save_blob(handle, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == content


def test_retry_after_is_honoured_unless_it_is_too_long(proxied, proxy):
    proxy.faults = [(429, 1), (503, 0), None, (429, 3600)]
    proxied.start("approval")
    assert proxy.times[1] - proxy.times[0] >= 1
    with pytest.raises(OverQuotaError) as caught:
        proxied.start("approval")
    assert (caught.value.retry_after, len(proxy.times)) == (3600, 4)


def test_retries_are_bounded_and_the_error_has_the_key_to_go_on_with(proxied, proxy):
    labels = {"case": str(uuid4())}
    proxy.faults = ["lose", *[(503, 0)] * 3]
    with pytest.raises(UnavailableError) as caught:
        proxied.start("approval", labels=labels)
    proxied.start("approval", labels=labels, idempotency_key=caught.value.idempotency_key)
    assert proxied.list_runs(labels=labels)["count"] == 1


def test_a_refusal_is_not_retried(proxied, proxy):
    with pytest.raises(NotFoundError):
        proxied.start("absent")
    assert len(proxy.keys) == 1
