"""Calls of the server's core, with no server around them."""

from hopline_app.core.call import Call
from hopline_app.core.wire import WireFormat
from hopline_dsp import load
from hopline_dsp.pcm import Encoding


def make_call(pipeline="passthrough", rate=16000, channels=1, encoding="s16le", **options):
    pipeline = load(pipeline) if isinstance(pipeline, str) else pipeline
    params, wire = pipeline.parse_params({}), WireFormat(Encoding(encoding), channels)
    return Call(pipeline, params, pipeline.plan(params, rate, channels), wire, wire, **options)
