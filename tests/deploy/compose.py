"""The compose file as Compose itself reads it."""

import json
import os
import shutil

from tests.deploy.engines import DOCKER, output_of


def compose_services(**variables):
    """`variables` are those of the user's shell."""
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HOPLINE_")}
    options = ["--file", DOCKER / "compose.yaml", "--env-file", os.devnull]
    return json.loads(output_of(*program, *options, "config", "--format=json", env=inherited | variables))["services"]
