"""The versions that the image is held to."""

from packaging.utils import canonicalize_name

from tests.deploy.engines import DOCKER

STALE = "docker/constraints.txt is out of date; run the command at its top"


def read_pins():
    lines = (DOCKER / "constraints.txt").read_text().splitlines()
    return versions_by_name(line for line in lines if not line.startswith("#"))


def versions_by_name(lines):
    return {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
