"""A narrow Mimi with seeded weights and a short attention window, in which every layer matters."""

import json

import numpy as np
import soundfile
import soxr
from safetensors.numpy import save_file

from hopline_dsp import load
from tests.support.encodec import speech

WIDTH, CODE_WIDTH, ENTRIES, CODEBOOKS, WINDOW, LAYERS = 16, 8, 256, 12, 7, 2
CONFIG = {
    "model_type": "mimi",
    "hidden_size": WIDTH,
    "upsample_groups": WIDTH,
    "num_filters": 4,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": WIDTH // 2,
    "intermediate_size": 2 * WIDTH,
    "sliding_window": WINDOW,
    "rope_parameters": {"rope_theta": 100.0, "rope_type": "default"},
    "codebook_size": ENTRIES,
    "codebook_dim": CODE_WIDTH,
    "vector_quantization_hidden_dimension": CODE_WIDTH,
    "num_quantizers": CODEBOOKS,
}


def real_speech(test_data, seconds):
    """[1, samples] at 24 kHz, from recordings of 10 s each."""
    paths = sorted((test_data / "eval/dns/clean").iterdir())[: int(seconds // 10) + 1]
    audio = np.concatenate([soundfile.read(path, dtype="float32")[0] for path in paths])
    return soxr.resample(audio, 16000, 24000)[None, : round(seconds * 24000)]


def write_mimi(folder):
    """Write the checkpoint `folder/mimi/` and its pipeline file, and return that file's path."""
    model, path, random = folder / "mimi", folder / "mimi.toml", np.random.default_rng(0)
    model.mkdir()
    (model / "config.json").write_text(json.dumps(CONFIG))
    path.write_text('kind = "mimi"\nmodel = "mimi"\n')
    tensors = {}
    for name, shape in _shapes():
        spread = 0.05 if len(shape) == 1 else (shape[0] / np.prod(shape)) ** 0.5
        tensors[name] = random.normal(len(shape) == 1 and not name.endswith("bias"), spread, shape).astype(np.float32)
    tensors["encoder.layers.0.conv.weight"] *= 20
    save_file(tensors, model / "model.safetensors")

    # Entries must lie among the encoder's outputs, or every frame gets the same codes.
    latent = load(path).network.encoder.whole(speech(48000)[None])[0]
    for name in (name for name in tensors if name.endswith("embed_sum")):
        projected = tensors[f"{name.partition('.layers')[0]}.input_proj.weight"][:, :, 0] @ latent
        tensors[name] *= projected.std(axis=1)
        tensors[name] += projected.mean(axis=1) * (".layers.0." in name)
    save_file(tensors, model / "model.safetensors")
    return path


def _shapes():
    def conv(name, *shape, outputs_at=0):
        return [(f"{name}.conv.weight", shape), (f"{name}.conv.bias", (shape[outputs_at],))]

    def residual(name, width):
        return conv(f"{name}.block.1", width // 2, width, 3) + conv(f"{name}.block.3", width, width // 2, 1)

    yield from conv("encoder.layers.0", 4, 1, 7) + conv("encoder.layers.14", WIDTH, 64, 3)
    yield from conv("decoder.layers.0", 64, WIDTH, 7) + conv("decoder.layers.14", 1, 4, 3)
    for level, stride in enumerate([4, 5, 6, 8]):
        width, down, up = 4 << level, 3 * level + 3, 11 - 3 * level
        yield from residual(f"encoder.layers.{down - 2}", width) + residual(f"decoder.layers.{up + 1}", width)
        yield from conv(f"encoder.layers.{down}", 2 * width, width, 2 * stride)
        yield from conv(f"decoder.layers.{up}", 2 * width, width, 2 * stride, outputs_at=1)
    yield from [("downsample.conv.weight", (WIDTH, WIDTH, 4)), ("upsample.conv.weight", (WIDTH, 1, 4))]
    for layer in (f"{half}_transformer.layers.{index}" for half in ("encoder", "decoder") for index in range(LAYERS)):
        for norm in ("input_layernorm", "post_attention_layernorm"):
            yield from [(f"{layer}.{norm}.weight", (WIDTH,)), (f"{layer}.{norm}.bias", (WIDTH,))]
        yield from [(f"{layer}.self_attn.{part}_proj.weight", (WIDTH, WIDTH)) for part in "qkvo"]
        yield from [(f"{layer}.mlp.fc1.weight", (2 * WIDTH, WIDTH)), (f"{layer}.mlp.fc2.weight", (WIDTH, 2 * WIDTH))]
        yield from [(f"{layer}.{part}_layer_scale.scale", (WIDTH,)) for part in ("self_attn", "mlp")]
    for kind, count in (("semantic", 1), ("acoustic", CODEBOOKS - 1)):
        name = f"quantizer.{kind}_residual_vector_quantizer"
        yield f"{name}.input_proj.weight", (CODE_WIDTH, WIDTH, 1)
        yield f"{name}.output_proj.weight", (WIDTH, CODE_WIDTH, 1)
        for book in (f"{name}.layers.{index}.codebook" for index in range(count)):
            yield from [(f"{book}.embed_sum", (ENTRIES, CODE_WIDTH)), (f"{book}.cluster_usage", (ENTRIES,))]
            yield f"{book}.initialized", (1,)
