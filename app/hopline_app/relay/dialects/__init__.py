"""The wire formats that the relay speaks, by the names that a relay's table gives them."""

from hopline_app.relay.dialects.audiosocket import AudioSocket
from hopline_app.relay.dialects.base import Dialect
from hopline_app.relay.dialects.deepgram import Deepgram
from hopline_app.relay.dialects.pcm import Pcm
from hopline_app.relay.dialects.telnyx import Telnyx
from hopline_app.relay.dialects.twilio import Twilio

DIALECTS: dict[str, type[Dialect]] = {
    "twilio": Twilio,
    "telnyx": Telnyx,
    "pcm": Pcm,
    "deepgram": Deepgram,
    "audiosocket": AudioSocket,
}
