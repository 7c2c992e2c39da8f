"""`WS /v1/stream`: the handshake, and how a stream ends."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from hopline_app.core.errors import as_hopline_error, status_of
from hopline_app.core.queries import StreamQuery
from hopline_app.core.service import Service, Session
from hopline_app.responses import refuse
from hopline_app.transports.conversation import Conversation
from hopline_app.transports.short_cut import SCOPE_KEY
from hopline_client.messages import KEY_SUBPROTOCOL, Error
from hopline_dsp import HoplineError

router = APIRouter()

_FAREWELL_S = 2  # a client that reads nothing never takes the last words


@router.websocket("/v1/stream")
async def stream(websocket: WebSocket) -> None:
    service: Service = websocket.state.service
    if refusal := service.refusal("stream"):
        await refuse(refusal)(websocket.scope, websocket.receive, websocket.send)
        return
    with service.session("stream") as session, suppress(WebSocketDisconnect):
        offered = websocket.scope.get("subprotocols", ())
        await websocket.accept(KEY_SUBPROTOCOL if KEY_SUBPROTOCOL in offered else None)
        try:
            await _converse(websocket, service, session)
        except WebSocketDisconnect as disconnect:
            session.outcome = {1009: "message_too_large", 1012: "shutdown"}.get(disconnect.code, session.outcome)
        except Exception as error:
            await _close(websocket, session, as_hopline_error(error))
        else:
            await _close(websocket, session, None)


async def _converse(websocket: WebSocket, service: Service, session: Session) -> None:
    query = StreamQuery.parse(websocket.query_params)
    pipeline, params = query.choose(service.pipelines)
    plan = await service.plan(session, pipeline, params, query.sample_rate, query.channels, query.output_sample_rate)
    with service.schedulers[pipeline.name].open(plan, params, *query.formats(plan)) as job:
        await Conversation(websocket, service, session, pipeline, params, job).run()


async def _close(websocket: WebSocket, session: Session, error: HoplineError | None) -> None:
    """A slow reader may still be working through its audio, so it gets as long as any other to take the last words."""
    gave_up = error is not None and error.code == "idle_timeout"
    patience = _FAREWELL_S if gave_up else websocket.state.service.settings.idle_timeout_s
    websocket.scope[SCOPE_KEY].close_timeout = patience
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            if error is None:
                session.outcome = "done"
                await websocket.close(1000)
            else:
                session.failed(error)
                await websocket.send_text(Error(code=error.code, message=str(error)).model_dump_json())
                await websocket.close(1011 if status_of(error) == 500 else 1008, error.code)
