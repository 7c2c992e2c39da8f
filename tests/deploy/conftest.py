import os

import pytest

from tests.deploy.cluster import Container
from tests.deploy.engines import find_engine


@pytest.fixture(scope="session")
def image():
    engine = find_engine()
    if not os.environ.get("HOPLINE_TEST_REUSE_IMAGE"):
        engine.build()
    with engine.opened():
        yield engine


@pytest.fixture(scope="session")
def container(image, tmp_path_factory):
    return Container(image, tmp_path_factory.mktemp("volumes"))
