"""Replicas that share a real PostgreSQL and a real S3, and what happens when those fail."""

import io
import signal
from datetime import UTC, datetime, timedelta

import httpx
import psutil
import pytest
import soundfile
import sqlalchemy as sql

from tests.fleet.servers import running_postgres, running_s3
from tests.hopline_app.calls.test_store import *  # noqa: F403 (again, with the fixture below)
from tests.support.records import MICROPHONE, place_now, recording_relays, stored
from tests.support.relays import free_port
from tests.support.server import running_server, wait_until

PORT = free_port()
SHORT = {"spoken": MICROPHONE[:8000]}


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(scope="module")
def s3():
    with running_s3() as running:
        yield running


@pytest.fixture
def database(postgres):
    url = sql.make_url(postgres.url).set(drivername="postgresql+psycopg")
    with sql.create_engine(url).begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
def replica(postgres, s3, database, tmp_path):
    shared = {"database_url": postgres.url, "recordings_url": "s3://calls/kept", "env": s3.env, "shed_load": False}
    return lambda **more: running_server(relays=recording_relays(tmp_path, PORT), **shared | more)


def test_a_call_at_one_replica_is_found_heard_and_deleted_at_another(replica, s3):
    with replica(workers=2) as first, replica() as second:
        session_id = place_now(first, PORT, "all", "CA\0é")
        assert (stored(second, session_id)["call_id"], len(s3.files.glob(f"calls/**/{session_id}.flac"))) == ("CA�é", 1)
        audio = httpx.get(f"{second.url}/v1/calls/{session_id}/audio", timeout=60).content
        assert soundfile.read(io.BytesIO(audio))[0].shape == (len(MICROPHONE), 3)
        assert httpx.delete(f"{second.url}/v1/calls/{session_id}", timeout=60).status_code == 204
        assert httpx.get(f"{first.url}/v1/calls").json()["calls"] == s3.files.glob(f"calls/**/{session_id}.flac") == []


def test_old_audio_leaves_the_bucket_and_nothing_else_does(replica, s3):
    old, recent = (f"calls/kept/{datetime.now(UTC) - timedelta(days):%Y-%m-%dT%H}/a.flac" for days in (7.1, 6.9))
    s3.files.pipe(dict.fromkeys((old, recent, "calls/kept/0-notes/a.txt"), b"x"))
    with replica():
        wait_until(lambda: old not in s3.files.find("calls"), "the old audio to go")
    assert {recent, "calls/kept/0-notes/a.txt"} <= {*s3.files.find("calls")}


def test_a_dead_database_costs_records_until_it_is_back_even_from_the_start(replica, postgres):
    postgres.stop(signal.SIGINT)
    with replica() as server:
        for lost in (1, 2):
            place_now(server, PORT, "plain", **SHORT)
            wait_until(lambda lost=lost: server.metric("hopline_store_lost_total", what="record") == lost, "the count")
            assert httpx.get(f"{server.url}/v1/calls", timeout=60).json()["code"] == "store_unavailable"
            postgres.start()
            stored(server, place_now(server, PORT, "plain", **SHORT))
            wait_until(lambda lost=lost: server.log.count("the store works again") == lost, "the log")
            if lost == 1:
                postgres.stop(signal.SIGINT)
        assert server.log.count("the store is losing calls") == 2


def test_a_frozen_database_holds_up_no_call(replica, postgres):
    with replica() as server:
        stored(server, place_now(server, PORT, "plain", **SHORT))
        processes = [parent := psutil.Process(postgres.process.pid), *parent.children()]
        for process in processes:
            process.suspend()
        try:
            ids = [place_now(server, PORT, "all", **SHORT) for _ in range(5)]
        finally:
            for process in processes:
                process.resume()
        assert stored(server, ids[-1])["has_audio"]


def test_a_dead_bucket_costs_the_audio_but_not_the_record(replica, s3):
    with replica(env=s3.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}) as server:
        assert not stored(server, place_now(server, PORT, "all", **SHORT))["has_audio"]
        assert server.metric("hopline_store_lost_total", what="audio") == 1
