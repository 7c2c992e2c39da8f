"""Live streams on one core: `denoise`, a bare FastAPI echo, and RNNoise per connection on the same stack."""

from hopline_app.bench.load import find_capacity, run_trial
from tests.benchmarks.pinned import pinned_hopline, pinned_peers

SECONDS = 4


def capacity(label, url, start):
    def try_streams(streams):
        print(f"{label:8}{(trial := run_trial(url, streams, SECONDS))}", flush=True)
        return trial

    return find_capacity(try_streams, start=start, most=1000)


def main():
    with pinned_hopline(max_sessions=1000, shed_load=False) as server, pinned_peers() as peers:
        ours = capacity("denoise", server.stream_url(), start=100)
        echo = capacity("echo", f"{peers}/echo", start=200)
        rnnoise = capacity("RNNoise", f"{peers}/rnnoise", start=8)
    print(f"\ndenoise {ours}, echo {echo}, RNNoise {rnnoise}")
    print(f"denoise holds {ours / echo:.2f} of the echo and {ours / rnnoise:.1f} times RNNoise")


if __name__ == "__main__":
    main()
