import asyncio
import inspect
from pathlib import Path

import pytest
from proxy import Proxy

from stepbox_client import AsyncClient, Client, Retries, start_host


class Awaited:
    """Lets the tests of the blocking client drive the asynchronous one."""

    def __init__(self, *arguments, **options):
        self.client = AsyncClient(*arguments, **options)
        self.loop = asyncio.new_event_loop()

    def __getattr__(self, name):
        async def finish(result):
            return [item async for item in result] if inspect.isasyncgen(result) else await result

        method = getattr(self.client, name)
        return lambda *arguments, **options: self.loop.run_until_complete(finish(method(*arguments, **options)))

    def close(self):
        self.aclose()
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).parents[2] / "fixtures"


@pytest.fixture(scope="session")
def host(tmp_path_factory, fixtures):
    with start_host(tmp_path_factory.mktemp("data")) as host:
        for flow in ("echo", "approval", "payment"):
            host.deploy(fixtures / f"{flow}.yaml")
        yield host


@pytest.fixture(params=[Client, Awaited], ids=["blocking", "async"])
def connect(request, host):
    clients = []

    def connect(url=host.url, token=host.token, **options):
        clients.append(request.param(url, token, retries=Retries(attempts=4, first_delay=0.01), **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def proxy(host):
    with Proxy(host.url) as proxy:
        yield proxy
        proxy.shutdown()
