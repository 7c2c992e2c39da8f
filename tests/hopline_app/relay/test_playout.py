"""The model of a provider's queue."""

import tracemalloc

from hopline_app.relay.formats import AudioFormat
from hopline_app.relay.playout import MOST_BYTES, Playout
from hopline_dsp.pcm import Encoding

MULAW, SILENCE = AudioFormat(Encoding.mulaw, 8000), b"\xff" * 160


def queued(count=200):
    """Packet k holds the byte k."""
    playout = Playout()
    playout.add(MULAW, b"".join(bytes([number]) * 160 for number in range(count)))
    return playout


def test_it_plays_one_sample_for_each_that_the_caller_sends_and_then_silence():
    playout = queued(2)
    assert [playout.take(MULAW, 120) for _ in range(3)] == [
        bytes(120),
        bytes(40) + b"\1" * 80,
        b"\1" * 80 + SILENCE[:40],
    ]


def test_playing_goes_on_through_packets_that_the_provider_has_lost():
    playout = queued()
    assert [playout.take(MULAW, 160, at_s)[0] for at_s in (7, 7.02, 7.14, 7.16)] == [0, 1, 7, 8]


def test_playing_goes_on_while_a_muted_caller_sends_nothing():
    playout = queued()
    for _ in range(40):
        playout.tick(0.05)
    assert playout.take(MULAW, 160)[0] == 100


def test_a_pause_keeps_the_place():
    playout = queued()
    playout.is_paused = True
    assert playout.take(MULAW, 160) == SILENCE
    playout.is_paused = False
    assert playout.take(MULAW, 160) == bytes(160)


def test_an_endless_answer_takes_bounded_memory_and_what_follows_it_keeps_its_place():
    playout, megabyte = Playout(), bytes(1 << 20)
    tracemalloc.start()
    for _ in range(40):
        playout.add(MULAW, megabyte)
    assert tracemalloc.get_traced_memory()[0] < 1.2 * MOST_BYTES
    tracemalloc.stop()
    assert [playout.take(MULAW, 1 << 20)[-1] for _ in range(39)] == [0] * 10 + [0xFF] * 29
    playout.add(MULAW, b"\7" * 160)
    assert playout.take(MULAW, (1 << 20) + 160)[-161:] == b"\xff" + b"\7" * 160
