"""Time fastcrowd against crowd-kit 1.4.2 and SciPy in one run, and print the tables for the docs.

python -m scripts.performance.versus_peers
"""

import fastcrowd as fc
from asv_bench.benchmarks.core import IDS
from asv_bench.benchmarks.workloads import (
    VARIANTS,
    make_scipy_pair,
    measure_median_seconds,
    measure_peak_bytes,
    measure_seconds,
    print_table,
    simulate_standard,
)
from fastcrowd._runtime import threads
from scripts.crowd_kit import aggregation as crowdkit

# crowd-kit's Dawid-Skene stops early unless its tolerance is far below zero.
DAWID_SKENE = crowdkit.DawidSkene(n_iter=20, tol=-1e30)
KOS = crowdkit.KOS(n_iter=20)


def time_peer(peer, frame):
    frame = frame.rename(columns={"item": "task"})
    times = []
    while len(times) < 5 and sum(times) < 3:
        times.append(measure_seconds(lambda: peer.fit_predict(frame)))
    return min(times)


def measure_end_to_end():
    dawid_skene = {"Dawid-Skene, 20 iterations": fc.DawidSkene(iterations=20)}
    cases = [
        (KOS, 2, {"KOS, 20 iterations": fc.KOS(iterations=20)}),
        (DAWID_SKENE, 2, dawid_skene | {"Auto, against that Dawid-Skene": fc.Auto()}),
        (DAWID_SKENE, 10, {"Dawid-Skene, 20 iterations, 10 classes": fc.DawidSkene(iterations=20)}),
        (crowdkit.MajorityVote(), 2, {"majority": fc.Majority()}),
    ]
    for peer, n_classes, our_methods in cases:
        for ids, convert_ids in IDS.items():
            frame = convert_ids(simulate_standard(n_classes=n_classes)[0])
            peer_time = time_peer(peer, frame)
            for name, method in our_methods.items():
                seconds = measure_median_seconds(
                    lambda f=frame, m=method: fc.aggregate(f, m).labels
                )
                times = f"{peer_time * 1e3:,.0f} ms", f"{seconds * 1e3:,.0f} ms"
                yield name, ids, *times, f"{peer_time / seconds:,.0f}×"


def time_step(method, graph, n_threads=2):
    with threads.limit_threads(n_threads):
        return measure_median_seconds(method.start(graph).step, repeats=31)


def measure_iterations():
    frame = simulate_standard()[0]
    graph, uniform_graph, large_graph = (
        fc.Votes.from_frame(rows).graph
        for rows in (frame, simulate_standard(graph="random")[0], simulate_standard(10_000_000)[0])
    )
    for name, variant in VARIANTS.items():
        method, pair_time = variant(), measure_median_seconds(make_scipy_pair(graph), repeats=51)
        step_time, large_step_time = time_step(method, graph), time_step(method, large_graph)
        peak_bytes = measure_peak_bytes(lambda m=method: fc.aggregate(frame, m).labels)
        yield (
            name,
            f"{step_time * 1e3:.2f} ms",
            f"{step_time / pair_time:.2f}",
            f"{step_time / time_step(method, uniform_graph):.2f}",
            f"{large_step_time / 10 / step_time:.2f}",
            f"{time_step(method, large_graph, 1) / large_step_time:.2f}",
            f"{peak_bytes / len(frame):.0f}",
        )


if __name__ == "__main__":
    with threads.limit_threads(2):
        print_table(
            ["frame to labels", "ids", "crowd-kit", "fastcrowd", "ratio"], measure_end_to_end()
        )
        columns = "time", "SciPy pairs", "with hubs ÷ without", "10⁷ ÷ 10⁶ votes, for each vote"
        print_table(
            ["one iteration", *columns, "1 thread ÷ 2 at 10⁷", "bytes a vote"], measure_iterations()
        )
