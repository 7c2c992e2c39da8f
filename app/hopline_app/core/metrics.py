"""Prometheus metrics. Labels are only ever the server's own names, never a client's text."""

import os
from pathlib import Path

import psutil
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

# Set by `hopline serve --workers`: each worker writes its figures there, and any of them can report the sum.
SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

OPEN = Gauge("hopline_sessions", "Open streams and uploads", ["kind"], multiprocess_mode="livesum")
ENDED = Counter("hopline_sessions_ended", "Streams and uploads that have ended", ["kind", "outcome"])
REFUSALS = Counter("hopline_refusals", "Requests turned away before any work", ["reason"])
_AUDIO = Counter("hopline_audio_seconds", "Input audio processed", ["pipeline"])
_BATCH = Histogram("hopline_batch_size", "Streams in one step", ["pipeline"], buckets=[2**n for n in range(10)])
_TURNAROUND = Histogram(
    "hopline_turnaround_seconds",
    "From reading live audio to having its output",
    ["pipeline"],
    buckets=[0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5],
)


class PipelineMetrics:
    def __init__(self, pipeline: str) -> None:
        self.audio_seconds = _AUDIO.labels(pipeline)
        self.batch_size = _BATCH.labels(pipeline)
        self.turnaround = _TURNAROUND.labels(pipeline)


def report() -> bytes:
    if not (folder := os.environ.get(SHARED_FOLDER_VARIABLE)):
        return generate_latest(REGISTRY)
    _forget_dead_workers(Path(folder))
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


def _forget_dead_workers(folder: Path) -> None:
    """A killed worker cannot take its own sessions off the gauge."""
    for pid in (int(path.stem.rpartition("_")[2]) for path in folder.glob("gauge_live*.db")):
        if not psutil.pid_exists(pid):
            multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
