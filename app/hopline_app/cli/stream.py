"""`hopline stream`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from hopline_app.cli import options
from hopline_app.cli.signals import Interrupted
from hopline_app.cli.terminal import Bars

_RAW = "Raw PCM"
_ENCODINGS = "s16le, f32le, mulaw or alaw"


def stream(
    source: Annotated[str, typer.Argument(metavar="IN", help="An audio file, or - for raw PCM on standard input.")],
    target: Annotated[str, typer.Argument(metavar="OUT", help="An audio file, or - for raw PCM on standard output.")],
    server: Annotated[str, typer.Option(metavar="URL", help="The server's address.")] = "http://127.0.0.1:8000",
    pipeline: options.PipelineNames = None,
    param: options.Params = None,
    realtime: Annotated[bool, typer.Option("--realtime", help="Send no faster than the audio plays.")] = False,
    events: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write speech events here as they come, a line of JSON each.")
    ] = None,
    output_sample_rate: options.OutputRate = None,
    sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Needed when IN is -.", rich_help_panel=_RAW)
    ] = None,
    channels: Annotated[int | None, typer.Option(help="Interleaved.", show_default="1", rich_help_panel=_RAW)] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{_ENCODINGS}.", show_default="s16le", rich_help_panel=_RAW)
    ] = None,
    output_encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{_ENCODINGS}.", show_default="--encoding", rich_help_panel=_RAW)
    ] = None,
    api_key: options.ApiKey = None,
    retry: options.Retry = 30,
) -> None:
    """Stream a file or a pipe through a server, and carry on if the connection is lost."""
    from hopline_app.cli import stream_ends as ends
    from hopline_client import Client
    from hopline_client.ledger import byte_rates
    from hopline_dsp.audio_files.rewrite.processing import check_replaceable

    params, client = options.parse_params(param), Client(server, api_key=api_key, retry_s=retry)
    if source == "-" and sample_rate is None:
        raise typer.BadParameter("raw PCM does not state its rate, so it must be given", param_hint="--sample-rate")
    if target == "-" and sys.stdout.isatty():
        raise typer.BadParameter("raw PCM is not for a terminal; pipe it into a program", param_hint="OUT")
    if events and events.resolve() in (Path(source).resolve(), Path(target).resolve()):
        raise typer.BadParameter("the events need a file of their own", param_hint="--events")

    with ExitStack() as stack:
        if source == "-":
            feed = ends.standard_input(sample_rate or 0, 1 if channels is None else channels, encoding or "s16le")
        else:
            feed = stack.enter_context(ends.file_input(source))
            check_replaceable(Path(source), Path(target))
            if encoding or sample_rate not in (None, feed.sample_rate) or channels not in (None, feed.channels):
                raise typer.BadParameter("--sample-rate, --channels and --encoding describe raw PCM, not a file")
        if events:
            params["events"] = "speech"
        raw_encoding = output_encoding or (None if source == "-" else "s16le")
        opening = client.stream(
            feed.sample_rate,
            pipeline=options.chain_name(pipeline),
            channels=feed.channels,
            encoding=feed.encoding,
            output_sample_rate=output_sample_rate,
            output_encoding=raw_encoding if target == "-" else "f32le",  # a file rounds to its own depth
            **params,
        )
        stack.enter_context(ends.showing_warnings())
        live = stack.enter_context(opening)
        ready = live.ready
        ends.check_codes(ready, source, target)
        sample_format = ends.sample_format(output_encoding) if output_encoding else feed.sample_format
        write = (
            ends.write_stdout if target == "-" else stack.enter_context(ends.file_output(target, ready, sample_format))
        )
        event_lines = stack.enter_context(events.open("w", buffering=1)) if events else None

        def write_events() -> None:
            if event_lines:
                event_lines.writelines(f"{event.model_dump_json()}\n" for event in live.take_events())

        stack.callback(write_events)  # the last may come with no audio after them
        # In a chain of pipes, the other programs may be using the terminal.
        report = None if source == "-" else stack.enter_context(Bars().bar(source))
        received, (input_rate, output_rate) = 0, byte_rates(ready)
        try:
            for audio in live.process(ends.paced(feed.pieces, input_rate) if realtime else feed.pieces):
                write_events()
                write(audio)
                received += len(audio)
                if report:
                    report(received / output_rate, feed.seconds)
        except Interrupted:
            if source == "-":
                stack.close()  # this is how a recording is stopped, so its file is kept
            raise
