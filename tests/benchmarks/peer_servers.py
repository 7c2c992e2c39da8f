"""What capacity is compared with, on Hopline's own stack: a bare echo, and RNNoise with an instance per connection."""

import sys

import numpy as np
import uvicorn
from fastapi import FastAPI, WebSocket

app = FastAPI()


@app.websocket("/echo")
async def echo(websocket: WebSocket):
    await websocket.accept()
    async for data in websocket.iter_bytes():
        await websocket.send_bytes(data)


@app.websocket("/rnnoise")
async def rnnoise(websocket: WebSocket):
    from training.peers import RnNoise

    await websocket.accept()
    with RnNoise() as denoiser:
        async for data in websocket.iter_bytes():
            # RNNoise runs at 48 kHz. The cheapest possible resampling keeps the comparison in its favour.
            denoised = denoiser.push(np.frombuffer(data, "<i2").astype(np.float32).repeat(3))
            await websocket.send_bytes(denoised[::3].astype("<i2").tobytes())


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), ws_per_message_deflate=False, log_level="error")
