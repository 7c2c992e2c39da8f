"""A Pipecat input transport whose audio is the frames that a test sends it."""

from pipecat.frames.frames import InputAudioRawFrame
from pipecat.transports.base_input import BaseInputTransport


class Microphone(BaseInputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def process_frame(self, frame, direction):
        if self._audio_task and not isinstance(frame, InputAudioRawFrame):
            await self._audio_in_queue.join()  # or the end of the pipeline overtakes the audio
        await super().process_frame(frame, direction)
