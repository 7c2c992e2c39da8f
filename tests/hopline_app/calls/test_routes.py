"""A call's record, from the relay to the log, the metrics, the store and its routes."""

import io
import json
import sqlite3
from datetime import UTC, datetime, timedelta

import httpx
import numpy as np
import pytest
import soundfile

from tests.support.records import AGENT, MICROPHONE, place, place_now, recording_relays, stored
from tests.support.relays import agent_on, decoded, dial, encoded, free_port, logged, payloads
from tests.support.server import running_server, wait_until
from tests.support.speech import clean_speech, noise, snr

PORT = free_port()
PLAIN = {"spoken": encoded(clean_speech(8000) + noise(len(clean_speech(8000)), level=3e-4), "mulaw"), "played": b"\xff"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    relays = recording_relays(folder, PORT, down={"upstream": f"ws://127.0.0.1:{free_port()}"})
    with running_server(relays=relays, calls=folder / "kept", shed_load=False, log_format="json") as running:
        running.folder = folder / "kept"
        yield running
        assert "Traceback" not in running.log


def get(server, path="", **options):
    return httpx.get(f"{server.url}/v1/calls{path}", timeout=60, **options)


async def test_the_log_the_metrics_and_the_store_agree_and_the_audio_is_what_each_side_had(server):
    assert 'hopline_relay_flags_total{flag="echo",mode="on",relay="all"} 0.0' in httpx.get(f"{server.url}/metrics").text
    async with agent_on(PORT) as agent:
        session_id, _, heard = await place(server, agent, "all", "CA123", From="+15550100")
    record, line = stored(server, session_id), json.loads((await logged(server, session_id))[0])
    spans = record.pop("spans")
    assert (record.pop("has_audio"), record.items() <= line.items()) == (True, True)
    assert (record["call_id"], record["flags"], record["echo_delay_ms"]) == (
        "CA123",
        ["echo"],
        pytest.approx(300, abs=15),
    )
    assert (spans["agent"][0][0], spans["caller"][-1][1]) == pytest.approx((0.2, 10.9), abs=0.4)
    assert server.metric("hopline_relay_flags_total", relay="all", flag="echo") == 1

    audio, rate = soundfile.read(io.BytesIO(get(server, f"/{session_id}/audio").content), dtype="float32")
    assert (rate, audio.shape) == (8000, (len(MICROPHONE), 3))
    for channel, wire in zip(audio.T, (MICROPHONE, b"".join(payloads(heard)), AGENT), strict=True):
        assert snr(decoded(wire, "mulaw"), channel) > 60
    assert not any(b"5550100" in path.read_bytes() for path in server.folder.rglob("*.*"))


@pytest.mark.parametrize(
    ("relay", "call", "has_audio"), [("plain", {}, False), ("flagged", PLAIN, False), ("flagged", {}, True)]
)
def test_audio_is_kept_only_if_the_table_asks(server, relay, call, has_audio):
    session_id = place_now(server, PORT, relay, **call)
    assert stored(server, session_id)["has_audio"] == has_audio == any(server.folder.rglob(f"{session_id}*"))
    assert get(server, f"/{session_id}/audio").status_code == (200 if has_audio else 404)


async def test_a_call_that_never_reached_its_agent_has_a_record_too(server):
    with pytest.raises(Exception, match="502"):
        await dial(server, "down")
    (record,) = wait_until(lambda: get(server, "?relay=down").json()["calls"], "the record")
    assert (record["outcome"], record["caller_s"]) == ("upstream_unreachable", None)


def test_pages_follow_one_another_and_a_deleted_call_is_gone_with_its_audio(server):
    ids = [place_now(server, PORT, "all", "../=1+1", spoken=MICROPHONE[:800]) for _ in range(3)]
    stored(server, ids[-1])
    first = get(server, params={"call_id": "../=1+1", "limit": 2}).json()
    second = httpx.get(server.url + first["next"]).json()
    assert ([each["session_id"] for each in first["calls"] + second["calls"]], second["next"]) == (ids[::-1], None)
    assert [httpx.delete(f"{server.url}/v1/calls/{ids[0]}").status_code for _ in range(2)] == [204, 404]
    assert [any(server.folder.rglob(f"{each}.flac")) for each in ids] == [False, True, True]


@pytest.mark.parametrize("query", ["flag=loud", "since=yesterday", "limit=0", "call_id=%00"])
def test_a_wrong_search_names_its_key(server, query):
    response = get(server, f"?{query}")
    assert (response.status_code, response.json()["message"].partition(":")[0]) == (400, query.partition("=")[0])


@pytest.mark.parametrize(
    "headers", [{"X-Forwarded-For": "203.0.113.9"}, {"X-Real-Ip": "203.0.113.9"}, {"Host": "example.com"}]
)
def test_without_keys_only_this_machine_may_look(server, headers):
    assert get(server, headers=headers).status_code == 403
    assert get(server, headers={"Host": "localhost:8000"}).status_code == 200


def test_with_keys_a_key_is_needed_and_old_calls_expire(tmp_path):
    settings = {"relays": recording_relays(tmp_path, PORT), "calls": tmp_path, "api_keys": "k", "shed_load": False}
    key = {"headers": {"Authorization": "Bearer k", "X-Forwarded-For": "203.0.113.9"}}
    with running_server(**settings) as server:
        session_id = place_now(server, PORT, "all", spoken=MICROPHONE[:800])
        assert get(server).status_code == 401
    (old := tmp_path / f"recordings/{datetime.now(UTC) - timedelta(7.1):%Y-%m-%dT%H}").mkdir()
    with running_server(**settings, keep_audio_days=1e-6) as server:
        assert not stored(server, session_id, **key)["has_audio"]
        wait_until(lambda: not old.exists(), "old audio to go")
    with running_server(**settings, keep_records_days=1e-6) as server:
        assert get(server, **key).json()["calls"] == []
        database = sqlite3.connect(tmp_path / "calls.sqlite")
        wait_until(lambda: not database.execute("SELECT * FROM hopline_calls").fetchall(), "the record to go")


@pytest.mark.slow
async def test_a_locked_database_and_a_full_disk_cost_only_records(tmp_path):
    settings = {"relays": recording_relays(tmp_path, PORT), "calls": tmp_path, "shed_load": False}
    with running_server(**settings, prefix=["prlimit", "--fsize=200000"]) as server:
        (database := sqlite3.connect(tmp_path / "calls.sqlite")).execute("BEGIN EXCLUSIVE")
        async with agent_on(PORT) as agent:
            _, sent, heard = await place(server, agent, "all")
            assert len(heard) == len(sent)
            await logged(server, "the store is losing calls", "File too large")
            await logged(server, "the store is losing calls", "locked")
            database.rollback()
            session_id, *_ = await place(server, agent, "all", spoken=MICROPHONE[:800])
        assert stored(server, session_id)["has_audio"]
        assert server.metric("hopline_store_lost_total") == 2
    assert np.array_equal([path.stem for path in tmp_path.glob("recordings/*/*")], [session_id])
