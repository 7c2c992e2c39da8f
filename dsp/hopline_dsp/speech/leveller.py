"""An automatic gain control that looks at nothing ahead. docs/pipelines.md describes how it behaves.

Each hop's gain follows from the hops before it. Every decision is a ramp and never a switch, so that rounding cannot
send two runs of one signal different ways. Levels are in dB, times are in hops of 10 ms, and a pair of numbers is a
ramp from no to yes.

In a chain, the part before it can say whether a hop is speech, and whether that is near or from across the room.
Failing that, `echo` can say whether it is only an echo.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hopline_dsp.stages.base import Block, Stage, State
from hopline_dsp.stages.side_outputs import ECHO, FAR, NEAR, SIDE_INPUTS, take_side_input

Column = NDArray[np.float64]
"""One number for each row."""

# The noise floor follows the level down quickly and up slowly. Digital silence tells nothing about it.
SMOOTHING, FLOOR_FALL, FLOOR_RISE = 0.4, 0.25, 0.007
NOT_SILENT = (-100.0, -90.0)

# Pitch is sought from 70 to 400 Hz, in 30 ms of the signal averaged into cells at 4 kHz.
CELLS_PER_HOP, PITCH_WINDOW, SHORTEST_LAG, LONGEST_LAG = 40, 120, 10, 57
PERIODIC = (0.45, 0.65)
# Key tones and beeps have a pitch too, but next to none of their power lies below 600 Hz.
LOW_SHARE = (-21.0, -16.0)
_LOW_PASS = np.convolve(np.ones(4), np.ones(5)) / 20  # over cells; 24 dB down from the lowest key tone on

# A voice has pitch and stands above the floor. A consonant has no pitch, and must stand higher.
AUDIBLE = (-68.0, -60.0)
VOICE_ABOVE_FLOOR, CONSONANT_ABOVE_FLOOR = (5.0, 10.0), (13.0, 19.0)

# The talker's level is a running mean over the loud middles of syllables, leaving out those that are much fainter.
ENVELOPE_FALL, NEAR_ENVELOPE = 0.3, (-10.0, -4.0)
LEARNED, LONGEST_PULL = (-18.0, -12.0), 8.0
WIDER_WHILE_UNSURE = 50.0
LEAST_MEMORY, TRUSTED_MEMORY, SURE_MEMORY, MOST_MEMORY = 0.1, 20.0, 40.0, 130.0

# Syllables far from that level raise doubt, and full doubt wipes the memory. Fainter ones take much longer.
FAR_LOUDER, LOUDER_HOPS = (8.0, 14.0), 20.0
FAR_FAINTER, FAINTER_HOPS, WORTH_FOLLOWING = (6.0, 12.0), 250.0, (-56.0, -50.0)
REASSURING_HOPS, FORGIVING_HOPS = 30.0, 3000.0
FULL_DOUBT, WIPE = (0.8, 1.0), 0.2

# With evidence: what counts as speech, and how many hops of the latest syllables say who speaks now.
# They fade in a pause, so that the first syllable after it decides.
IS_SPEECH, RECENT_MEMORY, RECENT_FADE = (0.2, 0.6), 10.0, 0.95
# A fainter voice at the microphone is a new talker, and is soon followed.
NEW_TALKER, NEW_TALKER_HOPS = (7.0, 11.0), 8.0
# A voice that is fainter and farther than the talker is left as it came, unless its peaks come close to their level.
FARTHER, STRAY, STRAY_PEAKS = (0.15, 0.45), (6.0, 10.0), (0.0, 5.0)
# Distance takes a few syllables to hear. Until then, a faint voice is taken to be what the last faint ones were.
STRAY_HOPS, KNOWN_STRAY = 80.0, (0.2, 0.5)
# In those syllables it may have become the talker, so it is also compared with the loudest near talker so far.
UNKNOWN_UNDER = 100.0  # a talker who is not known to be near counts as this much softer, and so not at all
# A distant talker who is also faint may be a television, and gets little gain.
DISTANT, DISTANT_GAIN, WORTH_RAISING = (0.4, 0.6), 3.0, (-48.0, -38.0)
FARTHER_WHILE_NEW = 0.8  # a distant talker's first words seem nearer than the rest

# Only the talker is boosted. The boost outlasts their voice, and is then withdrawn.
BOOSTED, HOLD_HOPS, FADE_HOPS = (-23.0, -15.0), 50.0, 30.0
GAIN_FALL, GAIN_RISE = 1.0, 0.4

# Peaks above the knee bend towards the ceiling.
KNEE, CEILING, RELEASE_HOPS = 0.7, 0.98, 5.0

AT_START = {
    **dict.fromkeys(("peak", "power", "memory", "trust", "doubt", "presence", "gain_db"), 0.0),
    **dict.fromkeys(("recent", "recent_memory", "distance", "talker_distance", "strays"), 0.0),
    **{"gain_from": 1.0, "gain_to": 1.0, "floor": -20.0, "talker": -20.0, "envelope": -120.0, "loudest": -120.0},
}


class Leveller(Stage):
    """Takes one channel a row, and needs `target_dbfs` and `max_gain_db` in its parameters."""

    def __init__(self, hop: int) -> None:
        self.hop = hop
        self.progress = np.arange(1, hop + 1) / hop
        self.release = np.exp(-self.progress / RELEASE_HOPS)
        edges = np.arange(CELLS_PER_HOP + 1) * hop // CELLS_PER_HOP
        self.cell_starts, self.cell_sizes = edges[:-1], np.diff(edges)

    def start(self, rows: int, params: Any) -> State:
        state: State = {name: np.full(rows, value) for name, value in AT_START.items()}
        state["samples"], state["phase"] = np.zeros((rows, self.hop), np.float32), 0
        state["cells"] = np.zeros((rows, PITCH_WINDOW + LONGEST_LAG + 2), np.float32)
        state[SIDE_INPUTS] = {}
        self.update(state, params)
        return state

    def update(self, state: State, params: Any) -> None:
        state["target"] = np.full_like(state["gain_db"], params.target_dbfs)
        state["max_gain"] = np.full_like(state["gain_db"], params.max_gain_db)

    def step(self, x: Block, state: State) -> Block:
        y, done = np.empty_like(x), 0
        while done < x.shape[2]:
            size = min(self.hop - state["phase"], x.shape[2] - done)
            in_hop, in_block = slice(state["phase"], state["phase"] + size), slice(done, done + size)
            state["samples"][:, in_hop] = piece = x[:, 0, in_block]
            gain = state["gain_from"][:, None] + np.outer(state["gain_to"] - state["gain_from"], self.progress[in_hop])
            y[:, 0, in_block] = self._limited(piece * gain, state)
            state["phase"], done = in_hop.stop % self.hop, in_block.stop
            if not state["phase"]:
                level, voice, sound = self._measure(state)
                speech, near, far = _evidence(state)
                stray = _follow_talker(state, level, voice * speech, near, far)
                _set_gain(state, level, sound * speech, stray)
        return y

    def _limited(self, y: Block, state: State) -> Block:
        # peak[n] = max(|y[n]|, peak[n - 1] * the release of one sample)
        release = self.release[: y.shape[1]]
        peak = np.maximum(np.maximum.accumulate(np.abs(y) / release, axis=1), state["peak"][:, None]) * release
        state["peak"] = peak[:, -1]
        over, room = np.maximum(peak - KNEE, 0), CEILING - KNEE
        limited: Block = y * (KNEE + room * over / (room + over)) / (KNEE + over)
        return limited

    def _measure(self, state: State) -> tuple[Column, Column, Column]:
        """The last hop's level, and from 0 to 1 how much it is a voice, and how much a voice or a consonant."""
        samples = state["samples"].astype(np.float64)
        power = samples.var(axis=1) + 1e-12
        state["power"] += SMOOTHING * (power - state["power"])
        level, above = 10 * np.log10(power), 10 * np.log10(state["power"]) - state["floor"]
        state["floor"] += _ramp(level, NOT_SILENT) * np.minimum(FLOOR_FALL * above, FLOOR_RISE * above)
        voice = _ramp(self._periodicity(samples, state), PERIODIC) * _ramp(above, VOICE_ABOVE_FLOOR)
        low = sliding_window_view(state["cells"], len(_LOW_PASS), axis=1)[:, -CELLS_PER_HOP:] @ _LOW_PASS
        voice *= _ramp(10 * np.log10(low.var(axis=1) + 1e-12) - level, LOW_SHARE)
        audible = _ramp(level, AUDIBLE)
        return level, audible * voice, audible * np.maximum(voice, _ramp(above, CONSONANT_ABOVE_FLOOR))

    def _periodicity(self, samples: Block, state: State) -> Column:
        """The best correlation of the latest window with an earlier one: near 1 for a steady pitch."""
        latest = np.add.reduceat(samples, self.cell_starts, axis=1) / self.cell_sizes
        state["cells"] = cells = np.concatenate((state["cells"][:, CELLS_PER_HOP:], latest), axis=1, dtype=np.float32)
        band = np.subtract(cells[:, 2:], cells[:, :-2], dtype=np.float64)  # around 1 kHz, away from rumble
        windows = sliding_window_view(band, PITCH_WINDOW, axis=1)
        now, earlier = windows[:, -1:], windows[:, :-SHORTEST_LAG]
        energies = np.vecdot(now, now) + np.vecdot(earlier, earlier) + 1e-10
        best: Column = (2 * np.vecdot(now, earlier) / energies).max(axis=1)
        return best


def _evidence(state: State) -> tuple[Column, Column, Column]:
    """How surely the last hop is speech, and the shares of that which are known to be near and far."""
    near, far, echo = (take_side_input(state, name, 1) for name in (NEAR, FAR, ECHO))
    if near is None or far is None:
        unknown = np.zeros_like(state["talker"])
        return unknown + (1 if echo is None else _ramp(1 - echo[:, 0].astype(np.float64), IS_SPEECH)), unknown, unknown
    speech = np.add(near[:, 0], far[:, 0], dtype=np.float64)
    return _ramp(speech, IS_SPEECH), near[:, 0] / (speech + 1e-6), far[:, 0] / (speech + 1e-6)


def _follow_talker(state: State, level: Column, voice: Column, near: Column, far: Column) -> Column:
    """Returns how surely the voice is a stray one: farther than the talker, and well under them."""
    state["envelope"] = np.maximum(state["envelope"] - ENVELOPE_FALL, level)
    syllable, louder = voice * _ramp(level - state["envelope"], NEAR_ENVELOPE), level - state["talker"]

    state["recent_memory"] = np.minimum(RECENT_FADE * state["recent_memory"] + syllable, RECENT_MEMORY)
    share = syllable / (LEAST_MEMORY + state["recent_memory"])
    state["recent"] += share * (louder * state["trust"] - state["recent"])
    state["distance"] += share * (far - state["distance"])
    is_farther = _ramp(state["distance"] - state["talker_distance"], FARTHER)
    is_under = _ramp(-state["recent"], STRAY) * _ramp(state["talker"] - state["envelope"], STRAY_PEAKS)
    talker_is_near = state["trust"] * (1 - _ramp(state["talker_distance"], DISTANT))
    state["loudest"] = np.maximum(state["loudest"], state["talker"] - UNKNOWN_UNDER * (1 - talker_is_near))
    took_over = _ramp(state["distance"], DISTANT) * _ramp(state["loudest"] - state["talker"], STRAY)
    lesson = is_under * (is_farther - state["strays"]) + took_over * (1 - state["strays"])
    state["strays"] += syllable * lesson / STRAY_HOPS
    is_farther = np.maximum(is_farther, _ramp(state["strays"], KNOWN_STRAY))
    stray = is_farther * is_under
    syllable *= 1 - stray

    far_louder, far_fainter = _ramp(louder, FAR_LOUDER), _ramp(-louder, FAR_FAINTER)
    doubts = far_louder / LOUDER_HOPS + far_fainter * _ramp(level, WORTH_FOLLOWING) / FAINTER_HOPS
    doubts -= (1 - far_louder - far_fainter) / REASSURING_HOPS
    doubts += near * (1 - is_farther) * far_fainter * _ramp(-state["recent"], NEW_TALKER) / NEW_TALKER_HOPS
    state["doubt"] = _clip(state["doubt"] + syllable * doubts - 1 / FORGIVING_HOPS, 0, 1)
    state["memory"] *= 1 - WIPE * syllable * _ramp(state["doubt"], FULL_DOUBT)

    wider = WIDER_WHILE_UNSURE * np.maximum(1 - state["memory"] / SURE_MEMORY, 0)
    weight = syllable * _ramp(louder + wider, LEARNED)
    state["memory"] = np.minimum(state["memory"] + weight, MOST_MEMORY)
    state["trust"] = np.minimum(state["trust"] + weight / TRUSTED_MEMORY, 1)
    share = weight / (LEAST_MEMORY + state["memory"])
    state["talker"] += share * np.minimum(louder, LONGEST_PULL + wider)
    state["talker_distance"] += share * (far - state["talker_distance"])
    return stray


def _set_gain(state: State, level: Column, sound: Column, stray: Column) -> None:
    wanted = np.minimum(state["target"] - state["talker"], state["max_gain"])
    distance = state["talker_distance"] * (1 + FARTHER_WHILE_NEW * (1 - state["memory"] / MOST_MEMORY))
    in_doubt = _ramp(distance, DISTANT) * (1 - _ramp(state["talker"], WORTH_RAISING))
    wanted = state["trust"] * (wanted - in_doubt * np.maximum(wanted - DISTANT_GAIN, 0))
    state["gain_db"] += _clip(wanted - state["gain_db"], -GAIN_FALL, GAIN_RISE)
    talking = sound * _ramp(level - state["talker"], BOOSTED)
    state["presence"] = np.maximum(state["presence"] - 1, talking * (HOLD_HOPS + FADE_HOPS))
    applied = np.minimum(state["gain_db"], state["gain_db"] * np.minimum(state["presence"] / FADE_HOPS, 1))
    state["gain_from"], state["gain_to"] = state["gain_to"], 10 ** (applied * (1 - stray) / 20)


def _ramp(x: Column, edges: tuple[float, float]) -> Column:
    return _clip((x - edges[0]) / (edges[1] - edges[0]), 0, 1)


def _clip(x: Column, least: float, most: float) -> Column:
    return np.minimum(np.maximum(x, least), most)  # numpy.clip is several times slower on a few values
