"""How long to wait between attempts, and when to stop trying."""

import asyncio
import random
import time

from hopline_client.errors import BusyError
from hopline_dsp import HoplineError

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0


class Backoff:
    def __init__(self, patience_s: float) -> None:
        self.patience_s = patience_s
        self.reset()

    def reset(self) -> None:
        """The trouble is over; the next starts with a short pause and all of the patience."""
        self._deadline: float | None = None
        self._pause_s = _FIRST_PAUSE_S

    async def pause(self, error: HoplineError) -> bool:
        """Wait until the next attempt is due. False if there is to be none."""
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self.patience_s
        left, asked = self._deadline - now, error.retry_after_s if isinstance(error, BusyError) else 0
        if left <= asked:
            return False
        # Spread out, or all the clients of a lost server would come back at the same instant.
        await asyncio.sleep(min(asked + self._pause_s * random.uniform(0.5, 1), left))
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return True
