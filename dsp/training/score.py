"""Score a pipeline on a folder of clean and noisy pairs, beside the peers that are installed.

RNNoise and WebRTC come from the extra `peers`. GTCRN, UL-UNAS and DTLN are found as the pipelines gtcrn, ulunas and
dtln: see dsp/examples.
"""

import argparse
from pathlib import Path

from threadpoolctl import threadpool_limits

from hopline_dsp import HoplineError, load, load_all
from training import peers
from training.scoring import as_telephone, read_pairs, score, streamed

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
    pairs = [pair._replace(noisy=pair.clean) if args.clean else pair for pair in read_pairs(args.pairs)]
    if args.telephone:
        pairs = [as_telephone(pair) for pair in pairs]
    pipelines = load_all(args.pipelines)
    params = dict(param.partition("=")[::2] for param in args.param)
    rows: dict[str, peers.Denoise] = {"input": lambda audio, rate: audio}
    rows[args.pipeline] = streamed(pipelines.get(args.pipeline) or load(args.pipeline), **params)
    if not args.no_peers:
        rows |= peers.installed()
        rows |= {name: streamed(pipelines[name]) for name in PEER_PIPELINES if name in pipelines and name not in rows}
    print(f"{len(pairs)} pairs: PESQ / STOI / SI-SDR in dB")
    for name, denoise in rows.items():
        print(f"{name:20}{score(denoise, pairs)}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (HoplineError, OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
