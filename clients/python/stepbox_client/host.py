"""Runs a host as a child of this program."""

import atexit
import hashlib
import json
import os
import secrets
import subprocess
import tempfile
import time
from pathlib import Path
from typing import cast

from typing_extensions import Self

from .async_client import AsyncClient
from .binary import find_binary
from .client import Client
from .errors import HostError, RefusedError
from .models import FlowInfo, Problem

_DEFAULT_POLICY = 'effects = ["kv-read", "kv-write", "stages"]'
# These would lead the host to another installation's data, or open it to that one's operator.
_WITHHELD_VARIABLES = ("STEPBOX_DATABASE", "STEPBOX_BLOBS", "STEPBOX_HOST_TOKEN")
_FOLDER_IS_TAKEN = "another Stepbox process owns it"
_HANDOVER_SECONDS = 5


class PrivateHost:
    """A host that `start_host` has started. `client` calls it with `token`, which is an admin's."""

    def __init__(self, process: subprocess.Popen[bytes], url: str, token: str) -> None:
        self.url = url
        self.token = token
        self.client = Client(url, token)
        self._process = process
        atexit.register(self.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def async_client(self) -> AsyncClient:
        """A new asynchronous client, for the caller to close."""
        return AsyncClient(self.url, self.token)

    def deploy(self, flow_file: Path | str) -> FlowInfo:
        """Runs `stepbox deploy`, which also takes the flow's children, and its scripts' imports and packages."""
        command = [find_binary(), "deploy", "--json", "--", str(flow_file)]
        environment = {**os.environ, "STEPBOX_SERVER": self.url, "STEPBOX_TOKEN": self.token}
        environment["NO_PROXY"] = f"127.0.0.1,{os.environ.get('NO_PROXY') or os.environ.get('no_proxy', '')}"
        result = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if not result.stdout:
            raise HostError(f"`stepbox deploy` failed: {result.stderr.decode(errors='replace')}")
        answer = json.loads(result.stdout)
        if result.returncode != 0:
            detail = f"{flow_file} was not deployed"
            raise RefusedError(Problem(status=422, title="Refused", detail=detail, diagnostics=answer["diagnostics"]))
        return cast(FlowInfo, answer)

    def stop(self) -> None:
        """Returns once the host has finished its outside writes and exited. The next host continues its runs."""
        atexit.unregister(self.stop)
        self.client.close()
        _stop(self._process)


def start_host(data: Path | str = ".stepbox", *, policy: str = _DEFAULT_POLICY) -> PrivateHost:
    """Starts a host on a free loopback port, under the TOML text `policy`. It stops with this program."""
    data = Path(data).absolute()
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    token = f"sbx_{secrets.token_hex(32)}"
    digest = hashlib.sha256(token.encode()).hexdigest()
    policy += f'\n[[tokens]]\nname = "private"\nsha256 = "{digest}"\nrole = "admin"\n'
    with tempfile.TemporaryDirectory() as policies:
        Path(policies, "local.toml").write_text(policy, encoding="utf-8")
        # The host of a program that has just ended may still be stopping.
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while True:
            try:
                return _serve(data, policies, token)
            except HostError as error:
                if _FOLDER_IS_TAKEN not in str(error) or time.monotonic() >= deadline:
                    raise
            time.sleep(0.25)


def _serve(data: Path, policies: str, token: str) -> PrivateHost:
    with (data / "host.log").open("a+b") as log:
        log_start = log.tell()
        # The host stops when the pipe to its standard input closes, so even if this program is killed.
        # In a session of its own it does not get the terminal's Ctrl-C, which is for this program to handle.
        process = subprocess.Popen(
            [find_binary(), "serve", "--private", "--listen", "127.0.0.1:0", "--data", data, "--policies", policies],
            env={name: value for name, value in os.environ.items() if name not in _WITHHELD_VARIABLES},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        try:
            announcement = process.stdout.readline() if process.stdout else b""
            if not announcement:
                log.seek(log_start)
                raise HostError(f"the host did not start: {log.read().decode(errors='replace')}")
            return PrivateHost(process, json.loads(announcement)["url"], token)
        except BaseException:
            _stop(process)
            raise


def _stop(process: subprocess.Popen[bytes]) -> None:
    # Closing the pipe is not enough while a forked child of this program holds it too.
    with process:
        process.terminate()
