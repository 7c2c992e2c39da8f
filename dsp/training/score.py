"""Score a pipeline on a folder of clean and noisy pairs, beside the peers that are installed.

RNNoise and WebRTC come from the extra `peers`. GTCRN, UL-UNAS and DTLN are found as the pipelines gtcrn, ulunas and
dtln: see dsp/examples. Pairs that are named as calls with another talker get the measures of `training.talkers`, and
Silero VAD's if `silero-vad` is installed.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

from threadpoolctl import threadpool_limits

from hopline_dsp import HoplineError, load, load_all
from training import peers
from training.scoring import Pair, as_telephone, read_named_pairs, score, streamed
from training.talkers import Calls, score_detector, score_talkers, sort_calls

PEER_PIPELINES = ("gtcrn", "ulunas", "dtln")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="folder with clean/ and noisy/, whose files have the same names")
    parser.add_argument("--pipeline", default="denoise", help="a name, or the path of a pipeline file")
    parser.add_argument("--param", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--pipelines", type=Path, metavar="DIR", help="folder of pipeline files")
    parser.add_argument("--telephone", action="store_true", help="pass the pairs through a telephone channel first")
    parser.add_argument("--clean", action="store_true", help="feed the clean side, to see what is done to speech")
    parser.add_argument("--no-peers", action="store_true")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    threadpool_limits(1)
    pairs = read_named_pairs(args.pairs)
    if args.clean:
        pairs = {name: pair._replace(noisy=pair.clean) for name, pair in pairs.items()}
    if args.telephone:
        pairs = {name: as_telephone(pair) for name, pair in pairs.items()}
    pipelines = load_all(args.pipelines)
    params = dict(param.partition("=")[::2] for param in args.param)
    rows: dict[str, peers.Denoise] = {"input": lambda audio, rate: audio}
    rows[args.pipeline] = streamed(pipelines.get(args.pipeline) or load(args.pipeline), **params)
    if not args.no_peers:
        rows |= peers.installed()
        rows |= {name: streamed(pipelines[name]) for name in PEER_PIPELINES if name in pipelines and name not in rows}
    if calls := sort_calls(pairs):
        print(f"{len(pairs)} calls: fall in the pauses / SI-SDR / STOI / alone-room / alone-quieter, in dB but STOI")
    else:
        print(f"{len(pairs)} pairs: PESQ / STOI / SI-SDR in dB")
    for name, denoise in rows.items():
        print(f"{name:20}{describe_calls(denoise, calls) if calls else score(denoise, pairs.values())}", flush=True)


def describe_calls(denoise: peers.Denoise, calls: Calls) -> str:
    def processed(call: Pair) -> Pair:
        return call._replace(noisy=denoise(call.noisy, call.rate))

    scores = str(score_talkers(denoise, calls))
    if not find_spec("silero_vad"):
        return scores
    opened, found = score_detector(peers.silero, {kind: list(map(processed, each)) for kind, each in calls.items()})
    return f"{scores}; Silero VAD open {opened:.1%}, found {found:.1%}"


if __name__ == "__main__":
    try:
        main()
    except (HoplineError, OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
