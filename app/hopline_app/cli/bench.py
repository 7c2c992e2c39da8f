"""`hopline bench`."""

from typing import Annotated

import typer

from hopline_app.cli import options


def bench(
    server: Annotated[str, typer.Option(metavar="URL", help="The server to measure.")] = "http://127.0.0.1:8000",
    pipeline: options.PipelineName = "denoise",
    param: options.Params = None,
    streams: Annotated[int | None, typer.Option(min=1, help="Try just this many.", show_default="search")] = None,
    max_streams: Annotated[int, typer.Option(min=1, help="Where the search stops.")] = 2000,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="Length of each trial.")] = 5,
    api_key: options.ApiKey = None,
) -> None:
    """Find how many live streams a server holds with 99% of messages answered within 20 ms."""
    from hopline_app.bench import load
    from hopline_client.endpoint import Endpoint

    endpoint = Endpoint(server, api_key, timeout_s=load.CONNECT_S)
    query = options.parse_params(param) | {"pipeline": pipeline, "sample_rate": load.RATE}
    url = endpoint.url("ws", "/v1/stream", query)

    def try_streams(count: int) -> load.Trial:
        try:
            trial = load.run_trial(url, count, seconds, endpoint.headers)
        except OSError as error:
            raise endpoint.failure(error) from None
        print(trial, flush=True)
        return trial

    if streams is not None:
        raise typer.Exit(0 if try_streams(streams).holds else 1)
    capacity = load.find_capacity(try_streams, most=max_streams)
    print(f"Capacity: {'at least ' if capacity == max_streams else ''}{capacity} streams of {pipeline}")
