"""The published models that `hopline pull` knows. Each has its pipeline file beside this module."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Published:
    job: str
    megabytes: float
    licence: str
    latency_ms: float
    """At the model's own rate."""
    scores: dict[str, tuple[float, float]]
    """Wide-band PESQ and STOI in each test of tests/benchmarks/published_models.py."""


PUBLISHED = {
    "gtcrn": Published("denoiser", 0.5, "MIT", 32, {"VoiceBank": (2.49, 0.92), "DNS": (2.18, 0.93)}),
    "ulunas": Published("denoiser", 0.8, "MIT", 32, {"VoiceBank": (2.35, 0.91), "DNS": (2.45, 0.94)}),
    "fastenhancer-b": Published("denoiser", 0.4, "MIT", 32, {"VoiceBank": (3.13, 0.95), "DNS": (2.14, 0.92)}),
    "mimi": Published("codec", 385, "CC BY 4.0", 80, {"8 codebooks": (2.19, 0.90), "32 codebooks": (3.28, 0.95)}),
    "encodec": Published("codec", 93, "not stated", 13.3, {}),
}
