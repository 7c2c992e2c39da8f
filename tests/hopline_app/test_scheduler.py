"""The driver, as a transport sees it."""

import asyncio

import pytest
from fastapi.testclient import TestClient

from hopline_app.app import create_app
from hopline_app.core.scheduler import Scheduler
from hopline_app.settings import Settings
from hopline_client.messages import End, Flush, Update
from hopline_dsp import HoplineError
from tests.support.calls import make_call
from tests.support.relays import write_relays
from tests.support.server import wait_until
from tests.support.speech import noise, to_s16
from tests.support.toy_faults import Fussy

AUDIO = to_s16(noise(800))


@pytest.fixture(params=[False, True], ids=["on the loop", "on a thread"])
async def scheduler(request):
    scheduler = Scheduler(0.006, heavy=request.param)
    running = asyncio.create_task(scheduler.run())
    yield scheduler
    assert running.cancel()


async def test_deliver_may_use_its_own_job(scheduler):
    def deliver(item):
        items.append(item)
        job.control(End())
        return True

    items = []
    with scheduler.open(make_call()) as job:
        job.deliver = deliver
        job.feed(AUDIO)
        await job.settled()
    assert (b"".join(items[:-1]), items[-1].type) == (AUDIO, "done")


async def test_a_transport_that_raises_or_leaves_in_mid_step_harms_no_other_call(scheduler):
    with scheduler.open(make_call()) as broken, scheduler.open(make_call()) as sound:
        broken.deliver = lambda item: 1 / 0
        with scheduler.open(make_call()) as leaving:
            for job in (broken, leaving, sound):
                job.feed(AUDIO)
            await asyncio.sleep(0)
        assert await sound.collect() == await broken.collect() == AUDIO[:-320]
        assert (await broken.collect()).code == "internal_error"


@pytest.mark.parametrize("fault", ["start", "check"])
async def test_a_pipeline_that_fails_after_a_flush_ends_only_its_own_call(scheduler, fault):
    with scheduler.open(make_call(Fussy())) as broken, scheduler.open(make_call()) as sound:
        update = Update(params={"fault": fault})
        for message in (update, Flush()) if fault == "start" else (Flush(), update):
            broken.control(message)
        while not isinstance(last := await broken.collect(), HoplineError):
            pass
        assert last.code == {"start": "model_failed", "check": "internal_error"}[fault]
        sound.feed(AUDIO)
        assert await sound.collect() == AUDIO[:-320]


@pytest.mark.parametrize("step", ["core.policy.Policy.next", "relay.switchboard.Switchboard.keep_time"])
def test_a_background_task_that_dies_is_logged_and_fails_the_probes(step, monkeypatch, caplog, tmp_path):
    async def fail_later(self):
        raise ZeroDivisionError

    monkeypatch.setattr(f"hopline_app.{step}", fail_later if "relay" in step else lambda self, now: 1 / 0)
    relays = write_relays(tmp_path, a={"dialect": "twilio", "upstream": "ws://127.0.0.1:9/"})
    with TestClient(create_app(Settings(relays=relays))) as client:
        wait_until(lambda: "has stopped" in caplog.text, "the log line")
        assert "ZeroDivisionError" in caplog.text
        for answer in (client.get("/healthz"), client.get("/readyz"), client.post("/v1/process", content=b"x")):
            assert (answer.status_code, answer.json()["code"]) == (503, "unhealthy")
