"""The protocols that the relay speaks, by the names that a relay's table gives them."""

from hopline_app.relay.dialects import (
    assemblyai,
    asterisk,
    audiosocket,
    deepgram,
    elevenlabs,
    exotel,
    gemini,
    jambonz,
    openai,
    pcm,
    plivo,
    telnyx,
    twilio,
    vonage,
)
from hopline_app.relay.dialects.shared.base import Dialect, Message
from hopline_app.relay.dialects.shared.payloads import json_object

DIALECTS: dict[str, type[Dialect]] = {
    "twilio": twilio.Twilio,
    "telnyx": telnyx.Telnyx,
    "pcm": pcm.Pcm,
    "deepgram": deepgram.Deepgram,
    "audiosocket": audiosocket.AudioSocket,
    "exotel": exotel.Exotel,
    "plivo": plivo.Plivo,
    "vonage": vonage.Vonage,
    "jambonz": jambonz.Jambonz,
    "asterisk": asterisk.Asterisk,
    "openai": openai.OpenAi,
    "gemini": gemini.Gemini,
    "elevenlabs": elevenlabs.ElevenLabs,
    "assemblyai": assemblyai.AssemblyAi,
}
SIGNATURES = {dialect.signature.key: dialect.signature for dialect in DIALECTS.values() if dialect.signature}


def recognise(message: Message) -> str | None:
    """The name of the dialect that this message of a near side shows, if it shows one."""
    fields = json_object(message)
    return next((name for name, dialect in DIALECTS.items() if dialect.recognises(fields, message)), None)
