import subprocess
import sys
import threading

import pytest

from stepbox_client import Client, HostError, OverQuotaError, RefusedError, Retries, UnauthorizedError, start_host


def test_the_next_host_continues_the_runs_under_a_new_token(tmp_path, fixtures):
    with start_host(tmp_path) as first:
        first.deploy(fixtures / "approval.yaml")
        run_id = first.client.start("approval")["id"]
    with start_host(tmp_path) as second:
        second.client.signal(run_id, "answer", 1)
        assert second.client.wait(run_id)["output"] == 1
        with Client(second.url, first.token) as stale, pytest.raises(UnauthorizedError):
            stale.get_run(run_id)


def test_a_host_waits_for_the_one_before_it_to_stop(tmp_path):
    threading.Timer(1, start_host(tmp_path).stop).start()
    with start_host(tmp_path) as second:
        assert second.client.list_runs()["runs"] == []


def test_the_policy_applies(tmp_path, fixtures):
    with start_host(tmp_path, policy="[limits]\nunfinished = 1") as host:
        host.deploy(fixtures / "approval.yaml")
        host.client.start("approval")
        with Client(host.url, host.token, retries=Retries(attempts=1)) as client, pytest.raises(OverQuotaError):
            client.start("approval")


def test_a_host_that_cannot_start_says_why(tmp_path, monkeypatch):
    with pytest.raises(HostError, match="efects"):
        start_host(tmp_path, policy="efects = []")
    with start_host(tmp_path) as first:
        with pytest.raises(HostError, match="another Stepbox process"):
            start_host(tmp_path)
        assert first.client.list_runs()["runs"] == []
    monkeypatch.setenv("STEPBOX_BINARY", str(tmp_path / "absent"))
    with pytest.raises(HostError, match="STEPBOX_BINARY"):
        start_host(tmp_path)


def test_a_refused_flow_file_has_diagnostics(host, tmp_path):
    (tmp_path / "flow.yaml").write_text("format: 2\nname: broken\nsteps: [{ id: a, uses: absent.f }]")
    with pytest.raises(RefusedError) as caught:
        host.deploy(tmp_path / "flow.yaml")
    assert caught.value.diagnostics


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_the_host_stops_with_its_program(tmp_path, ending):
    program = f"import os, sys, stepbox_client; print(stepbox_client.start_host(sys.argv[1]).url, flush=True); {ending}"
    result = subprocess.run([sys.executable, "-c", program, tmp_path], stdout=subprocess.PIPE, timeout=30, check=False)
    assert result.stdout.startswith(b"http://127.0.0.1:")
    # A data folder takes one host at a time.
    start_host(tmp_path).stop()
