"""How relayed calls give way when live audio runs late."""

import asyncio

from hopline_app.relay.switchboard import Switchboard


class Call:
    def __init__(self, shed):
        self.treatment = self.cleaning = self
        self.active, self.mode, self._shed = True, "on", shed

    def tick(self, seconds):
        pass

    def give_up(self, reason, details):
        self.active = False
        self._shed.append((self, reason))


async def test_calls_in_shadow_and_then_the_newest_pass_uncleaned_until_the_rest_are_on_time():
    class Service:
        draining = False
        overloaded = property(lambda self: len(shed) < 3)

    shed, board = [], Switchboard(Service())
    calls = [Call(shed) for _ in range(100)]
    calls[7].mode = "shadow"
    board._bridges = dict.fromkeys(calls)
    clock = asyncio.create_task(board.keep_time())
    while len(shed) < 3:
        await asyncio.sleep(0.05)
    await asyncio.sleep(0.3)
    clock.cancel()
    assert shed == [(call, "server_full") for call in (calls[7], calls[-1], calls[-2])]
