"""kind = "conv" against PyTorch: the walk-through in docs/models.md as written, then every layer."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from safetensors.torch import save_file
from torch import nn

from hopline_dsp import load
from tests.support.models import write_toml
from tests.support.server import running_server
from tests.support.speech import noise, noisy_speech

PAGE = Path(__file__).parents[2] / "docs" / "models.md"


def run(model, x):
    with torch.no_grad():
        return model(torch.tensor(x)[None])[0].numpy()


def test_the_walkthrough_streams_pytorchs_whole_file_output(tmp_path, monkeypatch):
    section = PAGE.read_text().split("## From PyTorch to a live stream")[1].split("\n## ")[0]
    export, pipeline_file, comparison, commands = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(export, names := {})
    Path("models/autoencoder.toml").write_text(pipeline_file)
    exec(comparison, names)

    x = noisy_speech()[None, 16000:32000]
    soundfile.write("in.wav", x[0], 16000, "FLOAT")
    serve, stream = commands.splitlines()
    with running_server(pipelines=serve.removeprefix("hopline serve --pipelines ")) as server:
        arguments = shlex.split(stream.replace("http://127.0.0.1:8000", server.url))[1:]
        subprocess.run([sys.executable, "-m", "hopline_app", *arguments], check=True, timeout=120)
    expected = run(names["model"], x)[0]
    assert expected.std() > 1e-2
    assert_allclose(soundfile.read("out.wav")[0], expected, atol=1e-4)


def convert(folder, model, layers, **keys):
    save_file(model.eval().state_dict(), folder / "model.safetensors")
    return load(write_toml(folder / "model.toml", kind="conv", weights="model.safetensors", layers=layers, **keys))


def assert_equals_pytorch(pipeline, model, x):
    """Streamed in uneven pieces. Where PyTorch's output is too short, it gets the silence that Hopline adds."""
    stream = pipeline.stream(16000, channels=len(x))
    length, stride = x.shape[1], stream.plan.design.hop
    y = np.concatenate([*map(stream.push, np.array_split(x, 7, axis=1)), stream.end()], axis=1)
    while (expected := run(model, x)).shape[1] < length:
        x = np.pad(x, [(0, 0), (0, stride - x.shape[1] % stride)])
    assert_allclose(y, expected[:, :length], atol=1e-5)


@settings(max_examples=200)
@given(st.integers(1, 4), st.integers(1, 2), st.sampled_from(["zeros", "reflect", "replicate"]), st.data())
def test_convolutions_with_any_arguments(tmp_path_factory, stride, groups, mode, data):
    def arguments():
        return {
            "stride": stride,
            "groups": groups,
            "dilation": data.draw(st.integers(1, 3)),
            "padding": data.draw(st.integers(0, 5)),
        }

    down, up = arguments() | {"padding_mode": mode}, arguments()
    up["output_padding"] = data.draw(st.integers(0, max(stride, up["dilation"]) - 1))
    torch.manual_seed(0)
    taps = [data.draw(st.integers(1, 7)) for _ in range(2)]
    model = nn.Sequential(nn.Conv1d(2, 6, taps[0], **down), nn.ConvTranspose1d(6, 2, taps[1], **up))
    assume(any(run(model, noise(2, length)).shape[1] >= length for length in range(60, 60 + stride)))
    layers = [{"type": "conv", "name": "0"} | down, {"type": "conv_transpose", "name": "1"} | up]
    pipeline = convert(tmp_path_factory.getbasetemp(), model, layers, channels=2)
    assert_equals_pytorch(pipeline, model, noise(2, data.draw(st.integers(60, 70))))


class Snake(nn.Module):
    def __init__(self):
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(1, 4, 1))

    def forward(self, x):
        return x + (self.alpha * x).sin() ** 2 / self.alpha


class Skip(nn.Module):
    def __init__(self, shortcut, *layers):
        super().__init__()
        self.shortcut, self.layers = shortcut, nn.Sequential(*layers)

    def forward(self, x):
        return self.shortcut(x) + self.layers(x)


def conv(name, **keys):
    return {"type": "conv", "name": name} | keys


U_NET = (
    Skip(nn.Conv1d(4, 4, 1), nn.Conv1d(4, 8, 4, 2, 1), nn.Upsample(scale_factor=2), nn.Conv1d(8, 4, 3, padding=1)),
    {
        "type": "residual",
        "shortcut": [conv("1.shortcut")],
        "layers": [
            conv("1.layers.0", stride=2, padding=1),
            {"type": "upsample", "scale_factor": 2},
            conv("1.layers.2", padding=1),
        ],
    },
)


@pytest.mark.parametrize(
    ("module", "layer"),
    [
        (nn.ReLU(), {"type": "relu"}),
        (nn.Tanh(), {"type": "tanh"}),
        (nn.Sigmoid(), {"type": "sigmoid"}),
        (nn.SiLU(), {"type": "silu"}),
        (nn.GELU(), {"type": "gelu"}),
        (nn.GELU("tanh"), {"type": "gelu_tanh"}),
        (nn.Softplus(), {"type": "softplus"}),
        (nn.Mish(), {"type": "mish"}),
        (nn.GLU(1), {"type": "glu"}),
        (nn.ELU(0.7), {"type": "elu", "alpha": 0.7}),
        (nn.LeakyReLU(), {"type": "leaky_relu"}),
        (nn.LeakyReLU(0.2), {"type": "leaky_relu", "negative_slope": 0.2}),
        (nn.PReLU(), {"type": "prelu", "name": "1"}),
        (nn.PReLU(4), {"type": "prelu", "name": "1"}),
        (Snake(), {"type": "snake", "name": "1"}),
        (nn.BatchNorm1d(4), {"type": "batch_norm", "name": "1"}),
        (nn.BatchNorm1d(4, 0.1, affine=False), {"type": "batch_norm", "name": "1", "eps": 0.1}),
        (nn.Conv1d(4, 4, 4, padding="same", padding_mode="reflect"), conv("1", padding="same", padding_mode="reflect")),
        (nn.Conv1d(4, 4, 3, padding=1, groups=4, bias=False), conv("1", padding=1, groups=4)),
        (
            nn.Sequential(nn.ReflectionPad1d((3, 1)), nn.Conv1d(4, 4, 5)),
            conv("1.1", padding=[3, 1], padding_mode="reflect"),
        ),
        U_NET,
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_layer(tmp_path, module, layer):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(1, 4, 1), module, nn.Conv1d(2 if layer["type"] == "glu" else 4, 1, 1))
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(-0.3 if tensor.ndim == 3 else 0.1, 0.5)
    pipeline = convert(tmp_path, model, [conv("0"), layer, conv("2")])
    assert_equals_pytorch(pipeline, model, noise(1, 200, level=2))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("weight_norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_weight_norm_at_every_precision(tmp_path, weight_norm, dtype):
    torch.manual_seed(0)
    model = nn.Sequential(weight_norm(nn.Conv1d(1, 4, 8, 4, 2)), weight_norm(nn.ConvTranspose1d(4, 1, 8, 4, 2)))
    for tensor in model.state_dict().values():
        tensor.normal_()
    layers = [conv("0", stride=4, padding=2), conv("1", type="conv_transpose", stride=4, padding=2)]
    pipeline = convert(tmp_path, model.to(dtype), layers)
    assert_equals_pytorch(pipeline, model.float(), noise(1, 203))
