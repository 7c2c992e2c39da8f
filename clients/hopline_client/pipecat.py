"""Hopline as a Pipecat audio filter. Needs the `pipecat` extra; docs/agents.md describes it."""

import asyncio
from typing import Any

from loguru import logger
from pipecat.audio.filters.base_audio_filter import BaseAudioFilter
from pipecat.frames.frames import FilterControlFrame, FilterEnableFrame, FilterUpdateSettingsFrame

from hopline_client.client import AsyncClient
from hopline_client.filters.delay_line import DelayLine
from hopline_client.filters.local import LocalFilter
from hopline_client.filters.remote import RemoteFilter
from hopline_dsp.errors import ParameterError

__all__ = ["HoplineFilter"]

_TIMEOUT_S = 2


class HoplineFilter(BaseAudioFilter):
    """Pass it to a transport as `audio_in_filter`. Each frame comes back the same size.

    Args:
        url: a server's address. Without one, the pipeline runs in this process.
        channels: the transport's `audio_in_channels`, which Pipecat does not tell a filter.
        delay_ms: with a server, the fixed delay, which covers the pipeline's latency and the round trip.
        max_wait_ms: with a server, the longest that a late frame is waited for before it goes on unfiltered.
        params: the pipeline's parameters.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        pipeline: str = "denoise",
        api_key: str | None = None,
        channels: int = 1,
        delay_ms: float = 40,
        max_wait_ms: float = 100,
        **params: Any,
    ) -> None:
        super().__init__()
        # What a reconnecting stream would replay is too late for a call, so the filter reconnects by itself.
        self._client = AsyncClient(url, api_key=api_key, retry_s=0, timeout_s=_TIMEOUT_S) if url else None
        self._local = None if url else LocalFilter(pipeline, params)
        self._remote: RemoteFilter | None = None
        self._options = params | {"pipeline": pipeline}
        self._channels, self._delay_ms, self._max_wait_ms = channels, delay_ms, max_wait_ms
        self._sample_rate = 0
        self._enabled = True
        self._turn = asyncio.Lock()  # control frames come from another task than audio does

    async def start(self, sample_rate: int) -> None:
        await self.stop()
        if self._local:
            await asyncio.to_thread(self._local.prepare, sample_rate, self._channels)
        if self._client:
            line = DelayLine(sample_rate, self._channels)
            line.lengthen(self._delay_ms)
            self._remote = RemoteFilter(self._client, line, self._options, self._max_wait_ms / 1000, _warn)
            await self._remote.first_attempt()
        self._sample_rate = sample_rate

    async def stop(self) -> None:
        remote, self._remote, self._sample_rate = self._remote, None, 0
        if remote:
            await remote.close()
        if self._local:
            self._local.reset()

    async def process_frame(self, frame: FilterControlFrame) -> None:
        async with self._turn:
            running = self._local or self._remote
            if isinstance(frame, FilterEnableFrame):
                if running and frame.enable and not self._enabled:
                    running.reset()
                self._enabled = frame.enable
            elif isinstance(frame, FilterUpdateSettingsFrame) and running:
                try:
                    running.update(frame.settings)
                except ParameterError as error:
                    _warn(f"settings ignored: {error}")

    async def filter(self, audio: bytes) -> bytes:
        async with self._turn:
            if not (self._enabled and self._sample_rate):
                return audio
            if self._remote:
                return await self._remote.process(audio)
            assert self._local
            if self._local.pipeline.heavy:
                return await asyncio.to_thread(self._local.process, audio, self._sample_rate, self._channels)
            return self._local.process(audio, self._sample_rate, self._channels)


def _warn(message: str) -> None:
    logger.warning("Hopline: {}", message)
