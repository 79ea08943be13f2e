import statistics
import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_GPU = DEVICE == "cuda"


def get_synchronized_time():
    """Return the time after all queued CUDA work has finished."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_seconds(function, *arguments):
    started = get_synchronized_time()
    function(*arguments)
    return get_synchronized_time() - started


def format_range(values, digits=2):
    low, middle, high = (f"{statistic(values):.{digits}f}" for statistic in (min, statistics.median, max))
    return f"{middle} ({low} to {high} in {len(values)} rounds)" if len(values) > 1 else f"{middle} (one round)"


def print_comparison(title, peer, lrta_seconds, peer_seconds):
    """`lrta_seconds` and `peer_seconds` have one entry per round."""
    ratios = [peer_time / lrta_time for lrta_time, peer_time in zip(lrta_seconds, peer_seconds, strict=True)]
    medians = " against ".join(f"{statistics.median(seconds):,.3f} s" for seconds in (lrta_seconds, peer_seconds))
    print(f"* {title}, against {peer}: {format_range(ratios)}; {medians}", flush=True)


def measure_interleaved(functions, rounds):
    """Return each function's seconds by round. Each is called with the round's index."""
    return list(
        zip(
            *([measure_seconds(function, round_index) for function in functions] for round_index in range(rounds)),
            strict=True,
        )
    )


def compare_with_peers(title, lrta_function, peers, rounds):
    lrta_seconds, *seconds_by_peer = measure_interleaved([lrta_function, *peers.values()], rounds)
    for name, peer_seconds in zip(peers, seconds_by_peer, strict=True):
        print_comparison(title, name, lrta_seconds, peer_seconds)
