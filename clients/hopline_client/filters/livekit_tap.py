"""A link in livekit-agents' chain of audio outputs. It has a file of its own since the processor needs only `rtc`."""

from livekit import rtc
from livekit.agents.voice import io

from hopline_client.filters.played import Played


class EchoTap(io.AudioOutput):
    def __init__(self, played: Played, output: io.AudioOutput) -> None:
        able = io.AudioOutputCapabilities(pause=True)
        super().__init__(label="Hopline", capabilities=able, next_in_chain=output, sample_rate=output.sample_rate)
        self._played = played

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        await super().capture_frame(frame)
        self._played.add(bytes(frame.data), frame.sample_rate, frame.num_channels)
        await self.next_in_chain.capture_frame(frame)

    def flush(self) -> None:
        super().flush()
        self.next_in_chain.flush()

    def clear_buffer(self) -> None:
        self._played.clear()
        self.next_in_chain.clear_buffer()

    def pause(self) -> None:
        self._played.set_paused(True)
        super().pause()

    def resume(self) -> None:
        self._played.set_paused(False)
        super().resume()
