"""What the relay is compared with: one on the same stack that only forwards, or that has WebRTC's module in it.

Arguments: its port, the upstream, and "forward" or "webrtc".
"""

import asyncio
import base64
import json
import sys

import uvicorn
from fastapi import FastAPI, WebSocket
from websockets.asyncio.client import connect

from hopline_dsp import pcm
from training.peers import WebRtcModule

app = FastAPI()
MULAW, LINEAR = pcm.Encoding.mulaw, pcm.Encoding.s16le


def converted(data, source, target):
    return pcm.encode(pcm.decode(data, source), target).tobytes()


class Cleaner:
    def __init__(self):
        self._module, self._played = WebRtcModule(8000), bytearray()

    def play(self, text):
        if (event := json.loads(text))["event"] == "media":
            self._played += base64.b64decode(event["media"]["payload"])

    def clean(self, text):
        if (event := json.loads(text))["event"] != "media":
            return text
        heard = base64.b64decode(event["media"]["payload"])
        both = converted(heard + self._played[: len(heard)].ljust(len(heard), b"\xff"), MULAW, LINEAR)
        del self._played[: len(heard)]
        cleaned = self._module.push(both[: 2 * len(heard)], both[2 * len(heard) :])
        event["media"]["payload"] = base64.b64encode(converted(cleaned, LINEAR, MULAW)).decode()
        return json.dumps(event)


@app.websocket("/")
async def relay(near: WebSocket):
    cleaner = Cleaner() if sys.argv[3] == "webrtc" else None
    async with connect(sys.argv[2], compression=None, proxy=None) as far:
        await near.accept()

        async def inward():
            async for text in near.iter_text():
                await far.send(cleaner.clean(text) if cleaner else text)

        async def outward():
            async for text in far:
                await near.send_text(text)
                if cleaner:
                    cleaner.play(text)

        tasks = [asyncio.create_task(inward()), asyncio.create_task(outward())]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


if __name__ == "__main__":
    import gc

    gc.freeze()  # as Hopline does
    uvicorn.run(app, port=int(sys.argv[1]), ws_per_message_deflate=False, log_level="error")
