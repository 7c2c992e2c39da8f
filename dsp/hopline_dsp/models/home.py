"""Where `hopline pull` puts pipeline files, so that they are found by name."""

import os
from pathlib import Path


def pulled_folder() -> Path:
    """It need not exist."""
    # Path.expanduser raises for a user without a home, as in many containers.
    return Path(os.path.expanduser(os.environ.get("HOPLINE_HOME") or "~/.hopline"), "pipelines")  # noqa: PTH111
