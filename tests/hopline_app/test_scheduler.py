"""The driver, as a transport sees it."""

import asyncio

import pytest

from hopline_app.core.scheduler import Scheduler
from hopline_client.messages import End
from tests.support.calls import make_call
from tests.support.speech import noise, to_s16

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
