"""What a live call of some plan costs on this machine, by trial."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hopline_app.core import batches
from hopline_app.core.call import Call
from hopline_app.core.wire import WireFormat
from hopline_dsp import Params, Pipeline
from hopline_dsp.engine.plan import Plan
from hopline_dsp.pcm import Encoding

MESSAGE_S = 0.02  # the usual length of a live message

_KEPT_PRICES = 256
_FRESH_S = 30
_TRIAL_BATCH = 32
_TRIAL_STEP_S = 0.015  # a trial takes a smaller batch rather than longer steps
_TRIAL_ROUNDS = 6
_TRIAL_S = 0.03  # it takes fewer rounds rather than more CPU than this, since live calls share the core
# Reading a message from a socket and writing its answer costs about as much as this many turns of an empty loop.
_LOOP_TURNS_PER_MESSAGE = 1500


@dataclass(frozen=True)
class Price:
    """CPU seconds for 20 ms of live audio."""

    step_s: float
    """For each step, whatever its batch."""
    call_s: float
    """For each call in it."""
    message_s: float
    """For moving one message in and one out."""


UNPRICED = Price(0, 0, 0)


class PriceList:
    """Remembers the latest formats. Any thread may ask, and a burst waits for one trial."""

    def __init__(self) -> None:
        self._prices: dict[object, tuple[Price, float]] = {}
        self._lock = threading.Lock()

    def look_up(self, pipeline: Pipeline, params: Params, plan: Plan, *, may_refresh: bool) -> Price:
        """A machine's speed drifts, so an old price is measured again if `may_refresh` says that there is time."""
        key = (pipeline.name, params.fixed(), plan.sample_rate, plan.output_sample_rate, plan.channels)
        with self._lock:
            known = self._prices.pop(key, None)
            if known is None or (may_refresh and time.monotonic() > known[1] + _FRESH_S):
                known = measure_price(pipeline, params, plan), time.monotonic()
            self._prices[key] = known
            if len(self._prices) > _KEPT_PRICES:
                del self._prices[next(iter(self._prices))]
            return known[0]


def measure_price(pipeline: Pipeline, params: Params, plan: Plan) -> Price:
    """Time a few steps, alone and in a batch. A heavy pipeline has its own thread, so only its messages count."""
    message_s = _least_cpu_time(lambda: [None for _ in range(_LOOP_TURNS_PER_MESSAGE)], rounds=40)
    if pipeline.heavy:
        return Price(0, 0, message_s)
    alone_s = _time_a_step(pipeline, params, plan, 1)
    count = min(int(_TRIAL_STEP_S / alone_s), _TRIAL_BATCH)
    if count < 2:
        return Price(0, alone_s, message_s)
    call_s = min(max(_time_a_step(pipeline, params, plan, count) - alone_s, 0) / (count - 1), alone_s)
    return Price(alone_s - call_s, call_s, message_s)


def _time_a_step(pipeline: Pipeline, params: Params, plan: Plan, count: int) -> float:
    source, target = WireFormat(Encoding.s16le, plan.input_channels), WireFormat(Encoding.s16le, plan.output_channels)
    calls = [Call(pipeline, params, plan, source, target) for _ in range(count)]
    samples = math.ceil(MESSAGE_S * plan.input_rate / plan.design.hop) * plan.design.hop
    noise = np.random.default_rng(0).integers(-3000, 3000, samples * source.channels, "<i2").tobytes()

    def step() -> None:
        for call in calls:
            call.feed(noise)
        batches.catch_up(calls)
        for call in calls:
            while call.outbox:
                call.collect()

    step()  # a stream's first step has less to do
    return _least_cpu_time(step, _TRIAL_ROUNDS) * MESSAGE_S * plan.input_rate / samples


def _least_cpu_time(work: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        started = time.thread_time()
        work()
        times.append(time.thread_time() - started)
        if sum(times) > _TRIAL_S:
            break
    return max(min(times), 1e-6)  # Windows counts CPU time in steps of 16 ms
