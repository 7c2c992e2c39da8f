"""Threads for work that must never get in the way of live audio."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor


def background_threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="hopline", initializer=_lower_priority)


def _lower_priority() -> None:
    if sys.platform == "linux":  # elsewhere niceness belongs to the whole process
        os.nice(10)
