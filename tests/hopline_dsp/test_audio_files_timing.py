"""Every sample keeps its place, whatever the container, its timestamps or its damage."""

import shlex
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hopline_dsp.audio_files import read_audio
from hopline_dsp.errors import DamagedFileError, ParameterError
from tests.support.media import PICTURE, decoded, lag, make, probe, run, snr_db
from tests.support.recordings import RATE, _beside_two_voices, read, voices  # noqa: F401

pytestmark = pytest.mark.slow


def join(target, *parts):
    Path(target).write_bytes(b"".join(Path(part).read_bytes() for part in parts))


def spoil(path, position, content):
    with Path(path).open("r+b") as file:
        file.seek(position)
        file.write(content)


def packets(path):
    listed = probe(path, "-select_streams a -show_entries packet=pos,size,pts_time")["packets"]
    return [
        (int(packet["pos"]), int(packet["size"]), float(packet["pts_time"])) for packet in listed if "pos" in packet
    ]


@pytest.mark.parametrize(
    "options",
    [
        *(f"x.{suffix}" for suffix in ("caf", "w64", "wv", "aac", "wma", "ts", "m2ts", "flv", "mp2")),
        f"{PICTURE} -c:v mpeg4 -c:a pcm_s16le x.avi",
        f"{PICTURE} -c:v mpeg4 -c:a libmp3lame x.avi",
        "-c:a alac x.caf",
        "-c:a pcm_f32le x.w64",
        "-c:a aac x.ts",
        "-ar 8000 x.gsm",
        "-ar 16000 -c:a g722 x.wav",
        "-ar 8000 -c:a g726 x.wav",
        "-ar 8000 -c:a g726 -b:a 16k x.wav",
    ],
)
def test_what_telephones_and_recorders_write_is_read_as_ffmpeg_reads_it(options):
    make(f"-i a.wav {options}")
    expected = decoded(name := options.split()[-1], rate=int(probe(name)["streams"][-1]["sample_rate"]))
    samples, warnings = read(Path(name).rename("unnamed"))
    assert (samples.shape, warnings) == ((1, len(expected)), [])
    assert snr_db(samples, expected[None]) > 30


@pytest.mark.parametrize("name", ["x.amr", "x.3gp"])
def test_a_pause_that_amr_does_not_send_is_kept(name):
    run("sox", *shlex.split("-D a.wav -r 8000 -t amr-nb x.amr pad 2@2 1@4"))
    make("-i x.amr -c copy x.3gp")
    samples, warnings = read(name)
    assert (samples.shape, warnings) == ((1, 56000), [])
    assert not samples[0, 22000:30000].any()
    assert lag(samples[0, 32000:], decoded("a.wav", rate=8000)[16000:]) == pytest.approx(40, abs=8)  # AMR's delay


@pytest.mark.parametrize(
    "options",
    [f"{PICTURE} -c:v mpeg4 -c:a pcm_s16le x.mkv", f"{PICTURE} -c:v mpeg4 -c:a alac x.mp4", "-c:a flac x.mka"],
)
def test_a_late_start_is_kept(options):
    make(f"-itsoffset 1.5 -i a.wav {options}")
    assert_array_equal(read(options.split()[-1])[0][0], np.pad(voices()[0], (72000, 0)))


@pytest.mark.parametrize(("gap_ms", "every"), [(3, 24000), (20, 24000), (100, 24000), (20, 4800), (30_000, 96000)])
def test_gaps_of_any_length_are_kept(gap_ms, every):
    make(f"-i a.wav -af asetnsamples=960,asetpts=PTS+floor(N/{every})*{gap_ms * 48} -c:a pcm_s16le x.mkv")
    expected = np.pad(voices()[0].reshape(-1, every), ((0, 0), (0, 48 * gap_ms))).ravel()[: -48 * gap_ms]
    samples, warnings = read("x.mkv")
    assert_array_equal(samples[0], expected)
    assert not warnings


@pytest.mark.parametrize("options", ["-c:a libopus x.webm", "-c:a libopus x.opus", "-c:a aac x.mp4", "-c:a aac x.mkv"])
def test_a_gap_in_lossy_audio_is_kept(options):
    make(f"-i a.wav {options}")
    name = options.split()[-1]
    make(f"-i {name} -c copy -bsf:a 'setts=ts=TS+gte(TS*TB\\,2)*0.06/TB' -page_duration 1 gap{name}")
    samples = read(f"gap{name}")[0][0]
    early, late = lag(samples[:RATE], voices()[0]), lag(samples[3 * RATE :], voices()[0][3 * RATE :])
    assert late - early == pytest.approx(0.06 * RATE, abs=48)


def test_timestamps_that_only_jitter_add_nothing():
    make("-i a.wav -af asetnsamples=960 -c:a pcm_s16le even.mkv")
    rng = np.random.default_rng(0)
    with av.open("even.mkv") as source, av.open("x.mkv", "w") as target:
        stream = target.add_stream_from_template(source.streams[0])
        for packet in source.demux():
            if packet.size:
                packet.pts = packet.dts = packet.pts and packet.pts + int(rng.integers(-6, 7))
                packet.stream = stream
                target.mux(packet)
    assert_array_equal(read("x.mkv")[0][0], voices()[0])


@pytest.mark.parametrize(
    ("first", "second"), [("ogg", "ogg"), ("opus", "opus"), ("ogg", "opus"), ("mp3", "mp3"), ("flac", "flac")]
)
def test_chained_streams_are_exactly_their_parts(first, second):
    make(f"-i a.wav 1.{first} -t 1.234 2.{second}")
    join("chain", f"1.{first}", f"2.{second}", f"1.{first}")
    samples, warnings = read("chain")
    assert (samples.shape[1], warnings) == (round(9.234 * RATE), [])
    assert_array_equal(samples, np.hstack([read(name)[0] for name in (f"1.{first}", f"2.{second}", f"1.{first}")]))


@pytest.mark.parametrize("suffix", ["mp3", "aac", "ogg"])
@pytest.mark.parametrize("right", ["-1*c0", "c0", "0*c0"])
def test_a_change_of_channels_keeps_the_voice_at_its_level(suffix, right):
    make(f"-i a.wav -write_xing 0 1.{suffix} -af 'pan=stereo|c0=c0|c1={right}' -write_xing 0 2.{suffix}")
    join("x", f"1.{suffix}", f"2.{suffix}")
    samples, (warning,) = read("x")
    assert (warning.code, round(warning.at_seconds)) == ("converted", 4)
    assert 20 * np.log10(samples[0, -3 * RATE :].std() / voices()[0][-3 * RATE :].std()) == pytest.approx(0, abs=1)


@pytest.mark.parametrize(
    ("options", "offset", "byte"),
    [
        *((f"x.{suffix}", 0, byte) for suffix in ("mp3", "aac", "flac") for byte in (0, 0xFF)),
        ("x.mp3", 4, 0xFF),
        ("-q:a 4 x.mp3", 0, 0xFF),
        ("x.aac", 7, 0xFF),
        ("x.flac", 100, 0xFF),
        ("x.m4a", 0, 0xFF),
        ("-c:a alac x.m4a", 0, 0xFF),
        ("-c:a aac x.mka", 6, 0xFF),
        ("-c:a flac x.mka", 100, 0xFF),
        ("-c:a ac3 x.mka", 100, 0x55),
        ("x.wv", 2000, 0xFF),
    ],
)
def test_a_spoilt_frame_becomes_silence_of_its_own_length(options, offset, byte):
    make(f"-i a.wav {options}")
    whole, _ = read(name := options.split()[-1])
    listed = packets(name)
    position, _, time = listed[len(listed) // 2]
    spoil(name, position + offset, bytes([byte]) * 32)
    samples, (warning,) = read(name)
    assert samples.shape == whole.shape
    assert (warning.code, warning.at_seconds) == ("damaged", pytest.approx(time, abs=0.03))
    assert f"at {warning.at_seconds:.3f} s" in warning.message
    assert not samples[0, round(warning.at_seconds * RATE) + 30 :][:900].any()
    assert snr_db(samples[:, -RATE // 2 :], whole[:, -RATE // 2 :]) > 12  # AAC's noise substitution differs
    with pytest.raises(DamagedFileError, match="cannot be decoded"):
        read_audio(name, strict=True)


@pytest.mark.parametrize("options", ["x.flac", "x.mp3", "x.ogg", "x.opus", "x.ts", "-cluster_time_limit 500 x.webm"])
def test_a_long_stretch_of_damage_keeps_the_rest_in_time(options):
    make(f"-i a.wav {options}")
    whole, _ = read(name := options.split()[-1])
    size = Path(name).stat().st_size
    spoil(name, size * 2 // 5, np.random.default_rng(1).bytes(size // 12))
    samples, warnings = read(name)
    assert samples.shape == whole.shape
    assert {warning.code for warning in warnings} == {"damaged"}
    assert snr_db(samples[:, -RATE // 2 :], whole[:, -RATE // 2 :]) > 20


def test_much_damage_gives_a_bounded_list():
    make("-i a.wav x.mp3")
    for position, _, _ in packets("x.mp3")[5::5]:
        spoil("x.mp3", position, bytes(8))
    samples, warnings = read("x.mp3")
    assert (samples.shape[1], len(warnings)) == (4 * RATE, 11)
    assert "not listed" in warnings[-1].message


@pytest.mark.parametrize(
    ("options", "states_length"),
    [
        *((f"x.{suffix}", True) for suffix in ("wav", "aiff", "au", "w64", "caf", "flac", "wv", "mp3", "webm", "flv")),
        *((f"x.{suffix}", False) for suffix in ("ogg", "opus", "aac", "ts", "wma")),
        ("-c:a g722 -ar 16000 x.wav", True),
        ("-movflags faststart x.m4a", True),
        ("-write_xing 0 x.mp3", False),
        (f"{PICTURE} -c:v mpeg4 -c:a flac x.mkv", True),
        (f"{PICTURE} -c:v mpeg4 -c:a pcm_s16le x.avi", False),
    ],
)
def test_a_cut_is_reported(options, states_length):
    make(f"-i a.wav {options}")
    path = Path(options.split()[-1])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 7])
    (warning,) = read(path)[1]
    samples, rate = read_audio(path)
    assert (warning.code, warning.at_seconds) == ("cut_off", pytest.approx(samples.shape[1] / rate, abs=0.002))
    if states_length:
        assert float(warning.message.split("; ")[1].split()[0]) == pytest.approx(4 - warning.at_seconds, abs=0.11)
    with pytest.raises(DamagedFileError, match="cut off"):
        read_audio(path, strict=True)


def test_sound_that_ends_before_the_picture_is_not_a_cut():
    make(f"-t 2 -i a.wav {PICTURE} -c:v mpeg4 -c:a flac x.mkv")
    samples, warnings = read("x.mkv")
    assert (samples.shape[1], warnings) == (2 * RATE, [])


def test_the_reader_takes_one_track_and_says_so():
    make("-i a.wav -i b.wav -map 0 -map 1 -c:a flac -disposition:a:0 0 -disposition:a:1 default x.mkv")
    samples, (warning,) = read("x.mkv")
    assert_array_equal(samples[0], voices()[1])
    assert "1 of 2" in warning.message
    samples, warnings = read("x.mkv", track=1)
    assert_array_equal(samples[0], voices()[0])
    assert not warnings
    with pytest.raises(ParameterError, match="no audio track 3: the file has 2"):
        read("x.mkv", track=3)
