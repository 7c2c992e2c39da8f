"""Train the denoiser on folders of speech and noise. Running the same command again resumes it."""

import argparse
import copy
import json
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from training import loss
from training.batches import Batches
from training.corpus import load_corpus
from training.model import Denoiser
from training.optimiser import make_optimisers
from training.validation import validate

CHECKPOINT_STEPS = 200
WARM_UP_STEPS = 60


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--speech", type=Path, required=True, help="folder of clean speech, ideally a file a speaker")
    parser.add_argument("--noise", type=Path, required=True, help="folder of noise")
    parser.add_argument("--rooms", type=Path, help="folder of room impulse responses")
    parser.add_argument("--out", type=Path, default=Path("runs/denoise"), help="folder for checkpoints and weights")
    parser.add_argument("--cache", type=Path, default=Path("runs/cache"), help="folder for decoded audio")
    parser.add_argument("--steps", type=int, default=10500, help="length of the whole run")
    parser.add_argument("--rows", type=int, default=24, help="streams in a batch")
    parser.add_argument("--lr", type=float, default=3.5e-3, help="peak learning rate")
    parser.add_argument("--validate-every", type=int, default=1500, help="steps between scores on set-aside data")
    parser.add_argument("--validation-scenes", type=int, default=80, help="scenes in each such score")
    parser.add_argument("--threads", type=int, default=1, help="CPU threads")
    parser.add_argument("--compile", action="store_true", help="train faster with torch.compile; needs a C++ compiler")
    return parser.parse_args()


def learning_rate_share(step: int, steps: int) -> float:
    """Warm up, hold, and fall to nothing over the last 80%."""
    return min(step / WARM_UP_STEPS, 1, (steps - step + 1) / (0.8 * steps))


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    corpus, set_aside = load_corpus(args.speech, args.noise, args.rooms, args.cache)
    model = Denoiser()
    average = copy.deepcopy(model)
    optimisers = make_optimisers(model, args.lr)
    resumable = [model, average, *optimisers]

    args.out.mkdir(parents=True, exist_ok=True)
    checkpoint, done = args.out / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        done = saved["step"]
        for part, state in zip(resumable, saved["states"], strict=True):
            part.load_state_dict(state)
        print(f"Resuming after step {done}")

    distance = torch.compile(loss.distance) if args.compile else loss.distance

    batches = Batches(corpus, args.rows, np.random.default_rng(done))
    memory, losses = model.start(args.rows), []
    for step in range(done + 1, args.steps + 1):
        batch = batches.next()
        memory = tuple(part.detach() * batch.continues[:, None] for part in memory)
        output, memory = model(batch.planes, batch.spectrum, batch.previous, memory)
        heard = loss.synthesise(loss.as_deployed(output, batch.spectrum))
        error = distance(loss.judged_spectrum(heard), loss.judged_spectrum(batch.speech))
        model.zero_grad()
        error.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = args.lr * learning_rate_share(step, args.steps)
            optimiser.step()
        for averaged, parameter in zip(average.parameters(), model.parameters(), strict=True):
            averaged.data.lerp_(parameter.data, max(0.004, min(1, 20 / step)))
        losses.append(error.item())

        scores = {}
        if step % args.validate_every == 0 or step == args.steps:
            scores = validate(average, set_aside, args.validation_scenes)
            save_file(average.state_dict(), args.out / f"step-{step}.safetensors")
        if scores or step % CHECKPOINT_STEPS == 0:
            partial = checkpoint.with_suffix(".partial")
            torch.save({"step": step, "states": [part.state_dict() for part in resumable]}, partial)
            partial.replace(checkpoint)
            progress = {"step": step, "cpu_s": round(time.process_time()), "loss": round(float(np.mean(losses)), 4)}
            print(json.dumps(progress | scores), flush=True)
            losses.clear()


if __name__ == "__main__":
    main()
