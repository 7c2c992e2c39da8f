"""`hopline call`."""

from pathlib import Path
from typing import Annotated

import typer

_MOST_SECONDS = 600


def call(
    url: Annotated[str, typer.Argument(metavar="URL", help="An agent or a relay that speaks Twilio's protocol.")],
    say: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What the caller says.", show_default="a synthetic caller")
    ] = None,
    after: Annotated[float, typer.Option(min=0, max=_MOST_SECONDS, help="Seconds until the caller speaks.")] = 8,
    echo_db: Annotated[float, typer.Option(min=-200, max=10, help="The echo's level over the agent's audio.")] = -6,
    call_id: Annotated[str | None, typer.Option(help="The call's id.", show_default="a random one")] = None,
) -> None:
    """Place a made-up Twilio call from a speakerphone, and tell whether the agent cut itself off."""
    import asyncio
    import secrets

    import numpy as np
    from websockets.exceptions import WebSocketException

    from hopline_app.bench.callers import bundled_clip
    from hopline_app.bench.speakerphone import Speakerphone, call_as_twilio
    from hopline_app.bench.twilio import RATE
    from hopline_dsp import load
    from hopline_dsp.audio_files import read_audio

    if say:
        audio, rate = read_audio(say, max_seconds=_MOST_SECONDS)
        speech = load("passthrough").process(audio[0], rate, output_sample_rate=RATE)
    else:
        speech = bundled_clip("two-voices.flac", RATE)[0, : 7 * RATE]
    phone = Speakerphone(np.pad(speech, (round(after * RATE), RATE)), echo_db)
    call_id = call_id or f"CA{secrets.token_hex(16)}"
    print(f"Call {call_id}: the caller listens for {after:g} s, and then speaks.", flush=True)
    try:
        asyncio.run(call_as_twilio(url, phone, call_id))
    except (OSError, WebSocketException) as error:
        raise OSError(f"the call failed: {error}") from None
    except (ValueError, LookupError, TypeError):
        raise OSError("the call failed: the agent sent a message that Twilio would not take") from None
    print(f"The agent spoke for {phone.played_s:.1f} s.")
    for at_s in phone.interruptions_s:
        print(f"It {'cut itself off' if at_s < after else 'stopped for the caller'} at {at_s:.1f} s.")
