"""A filter for each person in a call, so that nobody's audio or voice reaches another's."""

import asyncio
import time
from collections.abc import Hashable

from hopline_client.filters.local import LocalFilter
from hopline_client.filters.remote import RemoteFilter
from hopline_dsp.arrays import Floats

Filter = LocalFilter | RemoteFilter

_PRESENT_S, _GONE_S = 0.2, 60  # since a participant's last audio


class Participants:
    """The first to be heard gets `first` and keeps it. Each newcomer gets a sibling, until they have gone."""

    def __init__(self, first: Filter) -> None:
        self._first = first
        self._filters: dict[Hashable, Filter] = {}
        self._heard_at: dict[Filter, float] = {}

    @property
    def filters(self) -> set[Filter]:
        return {self._first, *self._filters.values()}

    async def filter_of(self, participant: Hashable) -> Filter:
        now = time.monotonic()
        if participant not in self._filters:
            self._filters[participant] = self._first.sibling() if self._filters else self._first
        own = self._filters[participant]
        self._heard_at[own] = now
        for key, each in list(self._filters.items()):
            if each is not self._first and now - self._heard_at[each] > _GONE_S:
                del self._filters[key], self._heard_at[each]
                await _close(each)
        return own

    def chances(self, own: Filter) -> Floats | None:
        """The chance that anyone speaks during `own`'s latest audio, since one listener hears everyone in turn."""
        if (chances := own.chances) is None:
            return None
        since = self._heard_at[own] - _PRESENT_S
        others = (each.chances for each, at in self._heard_at.items() if each is not own and at > since)
        return chances.clip(min=max((theirs[-1] for theirs in others if theirs is not None), default=0))

    async def close(self) -> None:
        await asyncio.gather(*map(_close, self.filters))


async def _close(each: Filter) -> None:
    if isinstance(each, RemoteFilter):
        await each.close()
    else:
        each.reset()
