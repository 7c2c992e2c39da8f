import pytest

from tests.hopline_client import toy_pipelines
from tests.support.server import running_server


@pytest.fixture(scope="session")
def toy_server(tmp_path_factory):
    """A server with the toy pipelines and tight limits."""
    environment = toy_pipelines.install(tmp_path_factory.mktemp("toys"))
    with running_server(env=environment, max_message_bytes=5001, max_upload_bytes=100_000) as server:
        yield server
