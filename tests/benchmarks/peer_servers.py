"""What capacity is compared with, on Hopline's own stack: a bare echo, and a WebRTC suppressor per connection."""

import sys

import uvicorn
from fastapi import FastAPI, WebSocket
from webrtc_noise_gain import AudioProcessor

HOP_BYTES = 320

app = FastAPI()


@app.websocket("/echo")
async def echo(websocket: WebSocket):
    await websocket.accept()
    async for data in websocket.iter_bytes():
        await websocket.send_bytes(data)


@app.websocket("/webrtc")
async def webrtc(websocket: WebSocket):
    await websocket.accept()
    suppress = AudioProcessor(0, 2).Process10ms
    async for data in websocket.iter_bytes():
        hops = [suppress(data[start : start + HOP_BYTES]).audio for start in range(0, len(data), HOP_BYTES)]
        await websocket.send_bytes(b"".join(hops))


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), ws_per_message_deflate=False, log_level="error")
