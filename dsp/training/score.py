"""Score a pipeline on a folder of recordings, beside the peers that are installed.

The folder holds pairs in clean/ and noisy/, real callers, or calls with echo: docs/training.md describes each. RNNoise
and WebRTC come from the extra `peers`. GTCRN, UL-UNAS and DTLN are found as the pipelines gtcrn, ulunas and dtln: see
dsp/examples. Silero VAD's measures need `silero-vad`, and AECMOS needs `speechmos`.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hopline_dsp import HoplineError, Pipeline, load, load_all
from training import peers, real_calls
from training.echo import measures
from training.lines import LINES, over_line
from training.scoring import Pair, as_telephone, read_named_pairs, score, streamed
from training.talkers import Calls, score_detector, score_talkers, sort_calls

PEER_PIPELINES = ("gtcrn", "ulunas", "dtln")
ALIGNED = "AEC3, told the delay"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pipeline", default="denoise", help="a name, or the path of a pipeline file")
    parser.add_argument("--param", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--pipelines", type=Path, metavar="DIR", help="folder of pipeline files")
    parser.add_argument("--telephone", action="store_true", help="pass the pairs through a telephone channel first")
    parser.add_argument("--line", choices=LINES, help="the same, over this line; needs SoX and FFmpeg")
    parser.add_argument("--clean", action="store_true", help="feed the clean side, to see what is done to speech")
    parser.add_argument("--no-peers", action="store_true")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    threadpool_limits(1)
    pipelines = load_all(args.pipelines)
    pipeline = pipelines.get(args.pipeline) or load(args.pipeline)
    params = dict(param.partition("=")[::2] for param in args.param)
    if (args.folder / "simulated.tsv").exists():
        score_echo(pipeline, params, args)
        return
    describe = partial(describe_callers, args.folder) if (args.folder / "talked-over").exists() else for_pairs(args)
    rows: dict[str, peers.Denoise] = {"input": lambda audio, rate: audio, args.pipeline: streamed(pipeline, **params)}
    if not args.no_peers:
        rows |= peers.installed()
        rows |= {name: streamed(pipelines[name]) for name in PEER_PIPELINES if name in pipelines and name not in rows}
    for name, denoise in rows.items():
        print(f"{name:20}{describe(denoise)}", flush=True)


def for_pairs(args: argparse.Namespace) -> Callable[[peers.Denoise], str]:
    pairs = read_named_pairs(args.folder)
    if args.clean:
        pairs = {name: pair._replace(noisy=pair.clean) for name, pair in pairs.items()}
    if args.telephone or args.line:
        pairs = {name: over_line(pair, args.line) if args.line else as_telephone(pair) for name, pair in pairs.items()}
    if calls := sort_calls(pairs):
        print(f"{len(pairs)} calls: fall in the pauses / SI-SDR / STOI / alone-room / alone-quieter, in dB but STOI")
        return partial(describe_calls, calls, list(pairs.values()))
    print(f"{len(pairs)} pairs: PESQ / STOI / SI-SDR in dB")
    return lambda denoise: str(score(denoise, pairs.values()))


def describe_calls(calls: Calls, in_order: list[Pair], denoise: peers.Denoise) -> str:
    def processed(call: Pair) -> Pair:
        return call._replace(noisy=denoise(call.noisy, call.rate))

    scores = (
        f"{score_talkers(denoise, calls)}; barge-ins: {real_calls.describe(real_calls.barge_ins(denoise, in_order))}"
    )
    if not find_spec("silero_vad"):
        return scores
    opened, found = score_detector(peers.silero, {kind: list(map(processed, each)) for kind, each in calls.items()})
    return f"{scores}; Silero VAD open {opened:.1%}, found {found:.1%}"


def describe_callers(folder: Path, denoise: peers.Denoise) -> str:
    found = real_calls.score_callers(denoise, folder)
    return "; ".join(f"{name}: {real_calls.describe(changes)}" for name, changes in found.items())


def score_echo(pipeline: Pipeline, params: dict[str, str], args: argparse.Namespace) -> None:
    simulated, real = (measures.read_calls(args.folder / name) for name in ("simulated", "real"))
    rows: dict[str, measures.Cancel] = {
        "input": lambda microphone, played, rate: microphone,
        args.pipeline: lambda microphone, played, rate: pipeline.process(microphone, rate, reference=played, **params),
    }
    if not args.no_peers and find_spec("livekit"):
        rows |= {"AEC3": peers.aec3, ALIGNED: peers.aec3}
    for name, cancel in rows.items():
        outputs, of_real = (measures.run(cancel, calls, aligned=name == ALIGNED) for calls in (simulated, real))
        hellos = measures.hello_db(cancel, simulated)
        found = measures.levels(outputs) | measures.real_fall(of_real)
        found |= {"hello": float(np.mean(hellos)), "worst hello": min(hellos)}
        found |= measures.detections(outputs) if find_spec("silero_vad") else {}
        found |= measures.aecmos(of_real) if find_spec("speechmos") else {}
        print(f"{name:22}{'; '.join(f'{measure} {value:.3g}' for measure, value in found.items())}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (HoplineError, OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
