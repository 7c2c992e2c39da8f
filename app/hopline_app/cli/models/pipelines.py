"""`hopline pipelines`."""

import json
import sys
from typing import Annotated, Any

import typer

from hopline_app.cli.options import ApiKey, PipelineFolder, Server
from hopline_app.cli.terminal import printable


def pipelines(
    folder: PipelineFolder = None,
    server: Server = None,
    api_key: ApiKey = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print what GET /v1/pipelines returns.")] = False,
) -> None:
    """List the pipelines and their parameters. Join names with commas to run them in series."""
    if server is None:
        from hopline_dsp.catalogue import describe, load_all

        listing = describe(load_all(folder))
    else:
        from hopline_client import Client

        listing = Client(server, api_key=api_key).pipelines()
    if as_json:
        print(json.dumps(listing, indent=2))
    else:
        _show(listing)


def _show(listing: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.padding import Padding
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else 1000)  # whole lines for grep
    for pipeline in listing:
        console.print(Text.assemble((printable(pipeline["name"]), "bold"), "  ", printable(pipeline["description"])))
        if "speech" in pipeline.get("events", ()):
            console.print(Padding(Text("Can give speech events."), (0, 0, 0, 4), expand=False))
        for name, schema in pipeline["params"].get("properties", {}).items():
            setting = printable(f"{name}={json.dumps(schema.get('default'))}")
            line = Text.assemble((setting, "cyan"), "  ", printable(_notes(schema)))
            console.print(Padding(line, (0, 0, 0, 4), expand=False))


def _notes(schema: dict[str, Any]) -> str:
    facts = []
    if "minimum" in schema and "maximum" in schema:
        facts.append(f"{schema['minimum']:g} to {schema['maximum']:g}")
    if "enum" in schema:
        facts.append(" or ".join(map(str, schema["enum"])))
    if schema.get("live"):
        facts.append("live")
    about = schema.get("description", schema.get("title", ""))
    return f"({', '.join(facts)}) {about}" if facts else str(about)
