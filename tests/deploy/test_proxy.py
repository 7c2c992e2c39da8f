"""Real HAProxy, with the shipped configuration, in front of containers of the real image."""

import asyncio
import io
import json
import signal
import socket
from contextlib import ExitStack, contextmanager, suppress

import httpx
import numpy as np
import pytest
import soundfile
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from hopline_client import AsyncClient
from tests.deploy.cluster import running_cluster, status_of
from tests.support.server import wait_until

pytestmark = pytest.mark.timeout(1800)  # whichever test is first waits for the build

MOST_STREAMS, MOST_UPLOAD_BYTES = 3, 200_000_000


def noise(*shape):
    return np.random.default_rng(0).integers(-32768, 32768, shape, dtype=np.int16)


def wav_of(samples, rate):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format="WAV")
    return file.getvalue()


@contextmanager
def calls(cluster, count, **options):
    with ExitStack() as cleanup:
        url = cluster.stream_url(pipeline="passthrough")
        opened = [cleanup.enter_context(connect(url, open_timeout=60, **options)) for _ in range(count)]
        assert all(json.loads(call.recv())["type"] == "ready" for call in opened)
        yield opened


def finish(call, audio):
    """Send `audio`, end the call, and return what comes back."""
    call.send(audio)
    call.send('{"type": "end"}')
    return b"".join(message for message in call if isinstance(message, bytes))


def wait_for_an_even_spread(cluster):
    def spread():
        with suppress(InvalidStatus), calls(cluster, len(cluster.replicas)):
            return all(replica.streams == 1 for replica in cluster.replicas)

    wait_until(spread, "the proxy to use every replica")
    wait_until(lambda: not any(replica.streams for replica in cluster.replicas), "the calls to close")


def busy_replica(cluster):
    (replica,) = (replica for replica in cluster.replicas if replica.streams)
    return replica


@pytest.fixture(scope="module")
def shared_cluster(container, tmp_path_factory):
    limits = {"HOPLINE_MAX_SESSIONS": MOST_STREAMS, "HOPLINE_MAX_UPLOAD_BYTES": MOST_UPLOAD_BYTES}
    with running_cluster(container, tmp_path_factory.mktemp("logs"), **limits) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Two idle replicas, of which a test may stop one."""
    shared_cluster.scale_up(2)
    wait_for_an_even_spread(shared_cluster)
    replicas = shared_cluster.replicas
    yield shared_cluster
    assert not any("Traceback" in replica.log for replica in replicas)


def test_before_any_replica_is_up_the_proxy_says_when_to_come_back(container, tmp_path):
    with running_cluster(container, tmp_path) as empty:
        response = httpx.get(f"{empty.url}/v1/pipelines")
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert response.json()["code"] == "unavailable"


def test_a_newcomer_goes_to_the_replica_with_the_fewest_calls(cluster):
    with calls(cluster, 1):
        busy = busy_replica(cluster)
        for _ in range(4):
            with calls(cluster, 1):
                assert busy.streams == 1
            wait_until(lambda: sum(replica.streams for replica in cluster.replicas) == 1, "the call to close")


def test_a_full_replica_is_passed_over_until_all_are_full(cluster):
    with calls(cluster.replicas[0], MOST_STREAMS), calls(cluster, MOST_STREAMS):
        with pytest.raises(InvalidStatus) as refusal, calls(cluster, 1):
            pass
        response = refusal.value.response
        assert (response.status_code, json.loads(response.body)["code"]) == (503, "server_full")
        assert "Retry-After" in response.headers


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "drained"])
async def test_a_call_loses_no_sample_when_its_replica_goes(cluster, stop):
    samples, output = noise(6 * 16000), bytearray()
    async with AsyncClient(cluster.url, retry_s=120, timeout_s=60).stream(16000, pipeline="passthrough") as stream:
        doomed = busy_replica(cluster)

        async def speak():
            for index, piece in enumerate(samples.reshape(-1, 320)):
                yield piece
                if index == 100:
                    await asyncio.to_thread(wait_until, lambda: output, "the first output")
                    doomed.send_signal(stop)
                await asyncio.sleep(0.02)
            await asyncio.to_thread(doomed.process.wait, 120)

        async for audio in stream.process(speak()):
            output += audio
    assert output == samples.tobytes()
    assert stream.reconnections == 1
    assert (doomed.process.returncode == 0) == (stop == signal.SIGTERM)


def test_newcomers_never_see_a_replica_that_has_just_died(cluster):
    dead, survivor = cluster.replicas
    dead.stop()
    with calls(cluster, MOST_STREAMS):
        assert survivor.streams == MOST_STREAMS


def test_a_draining_replica_keeps_its_call_and_newcomers_go_to_the_other(cluster):
    audio = noise(16000).tobytes()
    with calls(cluster, 1) as (call,):
        draining = busy_replica(cluster)
        draining.send_signal(signal.SIGTERM)
        assert json.loads(call.recv())["type"] == "draining"
        with calls(cluster, MOST_STREAMS):  # at once, before the health check can have noticed
            assert draining.streams == 1

        def refusals_stop():
            before = draining.metric("hopline_refusals_total")
            with suppress(InvalidStatus), calls(cluster, MOST_STREAMS):
                return draining.metric("hopline_refusals_total") == before

        wait_until(refusals_stop, "the health check to take the replica out")
        assert finish(call, audio) == audio
    assert draining.process.wait(60) == 0


def test_a_large_upload_comes_back_whole(cluster):
    samples = noise(10 * 60 * 48000, 2)  # 115 MB
    response = httpx.post(
        f"{cluster.url}/v1/process?pipeline=passthrough", files={"file": wav_of(samples, 48000)}, timeout=600
    )
    assert response.status_code == 200, response.text
    assert np.array_equal(soundfile.read(io.BytesIO(response.content), dtype="int16")[0], samples)


def test_an_upload_over_the_limit_gets_the_replicas_own_refusal(cluster):
    response = httpx.post(f"{cluster.url}/v1/process", content=bytes(MOST_UPLOAD_BYTES + 1), timeout=120)
    assert (response.status_code, response.json()["code"]) == (413, "upload_too_large")


def test_work_stops_when_an_uploader_leaves(cluster):
    def total(name, **labels):
        return sum(replica.metric(name, **labels) for replica in cluster.replicas)

    file, hours = io.BytesIO(), 2
    with soundfile.SoundFile(file, "w", 8000, 1, format="FLAC") as silence:
        for _ in range(hours * 60):
            silence.write(np.zeros(60 * 8000, np.int16))
    head = f"POST /v1/process HTTP/1.1\r\nHost: hopline\r\nContent-Length: {len(file.getvalue())}\r\n\r\n"
    before = total("hopline_audio_seconds_total")
    with socket.create_connection(("127.0.0.1", cluster.port)) as client:
        client.sendall(head.encode() + file.getvalue())
        wait_until(lambda: total("hopline_audio_seconds_total") > before, "the work to start")
    wait_until(lambda: not total("hopline_sessions", kind="upload"), "the work to stop")
    assert total("hopline_audio_seconds_total") - before < hours * 3600 / 2


def test_the_servers_own_page_is_let_in_and_another_is_not(cluster):
    for path in ("/", "/static/main.js", "/client/hopline.js"):
        assert status_of(cluster.url + path) == 200, path
    audio, other = noise(1600).tobytes(), "http://127.0.0.1:1"
    with calls(cluster, 1, origin=cluster.url) as (call,):
        assert finish(call, audio) == audio
    with pytest.raises(InvalidStatus, match="403"), calls(cluster, 1, origin=other):
        pass
    for origin, status in ((cluster.url, 200), (other, 403)):
        upload = httpx.post(
            f"{cluster.url}/v1/process", content=wav_of(noise(1600), 16000), headers={"Origin": origin}, timeout=60
        )
        assert upload.status_code == status


def test_the_proxy_finds_a_replica_that_is_added(cluster):
    cluster.scale_up(3)
    wait_for_an_even_spread(cluster)
    cluster.replicas[0].stop()


def test_stopping_the_proxy_cuts_no_call(container, tmp_path):
    audio = noise(16000).tobytes()
    with running_cluster(container, tmp_path) as cluster:
        cluster.scale_up(1)
        wait_for_an_even_spread(cluster)
        with calls(cluster, 1) as (call,):
            cluster.proxy.send_signal(signal.SIGUSR1)  # the stop signal of HAProxy's image
            wait_until(lambda: status_of(f"{cluster.url}/healthz") is None, "the proxy to stop listening")
            assert finish(call, audio) == audio
        assert cluster.proxy.wait(60) == 0
