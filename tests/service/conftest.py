import pytest

from helpers import servers
from helpers.fake_engine import FakeEngineClient


@pytest.fixture(scope="session")
def app():
    """The application in this process, on a `FakeEngineClient`, with the default settings."""
    with servers.run_app(FakeEngineClient()) as app:
        yield app


@pytest.fixture(scope="session")
def server(toy):
    """A server process for the toy model, in fp32 with the default limits."""
    with servers.run_server(toy, "--precision", "fp32") as server:
        yield server


@pytest.fixture(scope="session")
def tiny_server(tiny):
    """A server process for the published tiny model, with the defaults for a CPU."""
    with servers.run_server(tiny) as server:
        yield server
