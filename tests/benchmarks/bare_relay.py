"""What the relay is compared with: one on the same stack that only forwards. Arguments: its port, and the upstream."""

import asyncio
import sys

import uvicorn
from fastapi import FastAPI, WebSocket
from websockets.asyncio.client import connect

app = FastAPI()


@app.websocket("/")
async def relay(near: WebSocket):
    async with connect(sys.argv[2], compression=None, proxy=None) as far:
        await near.accept()

        async def inward():
            async for text in near.iter_text():
                await far.send(text)

        async def outward():
            async for text in far:
                await near.send_text(text)

        tasks = [asyncio.create_task(inward()), asyncio.create_task(outward())]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


if __name__ == "__main__":
    import gc

    gc.freeze()  # as Hopline does
    uvicorn.run(app, port=int(sys.argv[1]), ws_per_message_deflate=False, log_level="error")
