"""`WS /v1/stream`: the handshake, and how a stream ends."""

import asyncio
from contextlib import ExitStack, suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from hopline_app.core.admission import Order
from hopline_app.core.call import Call
from hopline_app.core.errors import as_hopline_error, status_of
from hopline_app.core.queries import StreamQuery
from hopline_app.core.service import Service, Session
from hopline_app.core.wire import WireFormat
from hopline_app.responses import refuse
from hopline_app.settings import Settings
from hopline_app.transports.conversation import Conversation
from hopline_app.transports.short_cut import short_cut_of
from hopline_client import messages
from hopline_dsp import HoplineError
from hopline_dsp.speech import SpeechOptions

router = APIRouter()

_FAREWELL_S = 2  # a client that reads nothing never takes the last words

_Request = tuple[Order, WireFormat, WireFormat, SpeechOptions | None]


@router.websocket("/v1/stream")
async def stream(websocket: WebSocket) -> None:
    service: Service = websocket.state.service
    session = Session("stream")
    # What a stream costs decides its admission. A bad query is told after the handshake, where a browser can read it.
    if not (refusal := service.refusal("stream")):
        request = await _read_query(websocket, service, session)
        refusal = service.refusal("stream") or (service.overload(request[0]) if isinstance(request, tuple) else None)
    if refusal:
        await refuse(refusal)(websocket.scope, websocket.receive, websocket.send)
        return
    with service.admit(session), suppress(WebSocketDisconnect):
        try:
            await _converse(websocket, service, session, request)
        except WebSocketDisconnect as disconnect:
            session.outcome = {1009: "message_too_large", 1012: "shutdown"}.get(disconnect.code, session.outcome)
        except Exception as error:
            await _close(websocket, session, as_hopline_error(error))
        else:
            await _close(websocket, session, None)


async def _read_query(websocket: WebSocket, service: Service, session: Session) -> _Request | HoplineError:
    try:
        query = StreamQuery.parse(websocket.query_params)
        pipeline, params, speech = query.choose_with_speech(service.pipelines)
        order = await service.order(
            session, pipeline, params, query.sample_rate, query.channels, query.output_sample_rate
        )
        return order, *query.formats(order.plan), speech
    except Exception as error:
        return as_hopline_error(error)


async def _converse(websocket: WebSocket, service: Service, session: Session, request: _Request | HoplineError) -> None:
    with ExitStack() as stack:
        try:
            if isinstance(request, HoplineError):
                raise request
            job = stack.enter_context(service.open(session, *request))  # before any wait, while the room is there
        finally:
            offered = websocket.scope.get("subprotocols", ())
            await websocket.accept(messages.KEY_SUBPROTOCOL if messages.KEY_SUBPROTOCOL in offered else None)
        job.say(_ready(job.call, session, service.settings))
        session.on_drain = lambda: job.say(messages.Draining(grace_s=service.settings.drain_grace_s))
        if service.draining:
            session.on_drain()
        await Conversation(websocket, job, service.settings).run()


def _ready(call: Call, session: Session, settings: Settings) -> messages.Ready:
    plan = call.plan
    return messages.Ready(
        session_id=session.id,
        pipeline=call.pipeline.name,
        sample_rate=plan.sample_rate,
        channels=call.source.channels,
        encoding=call.source.name,
        output_sample_rate=plan.output_sample_rate,
        output_channels=call.target.channels,
        output_encoding=call.target.name,
        latency_ms=plan.latency_ms,
        startup_ms=plan.startup_ms,
        params=call.params.model_dump(),
        align_samples=plan.align_samples,
        align_output_samples=plan.align_output_samples,
        warmup_samples=plan.warmup_samples,
        max_message_bytes=settings.max_message_bytes,
        idle_timeout_s=settings.idle_timeout_s,
    )


async def _close(websocket: WebSocket, session: Session, error: HoplineError | None) -> None:
    """A slow reader may still be working through its audio, so it gets as long as any other to take the last words."""
    gave_up = error is not None and error.code == "idle_timeout"
    patience = _FAREWELL_S if gave_up else websocket.state.service.settings.idle_timeout_s
    short_cut = short_cut_of(websocket.scope)
    short_cut.linger(patience)
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            if error is None:
                await websocket.close(1000)
                session.outcome, session.holds_slot = "done", False
                if await short_cut.left_unread():
                    session.outcome = "disconnected"
            else:
                session.failed(error)
                await websocket.send_text(messages.Error(code=error.code, message=str(error)).model_dump_json())
                await websocket.close(1011 if status_of(error) == 500 else 1008, error.code)
