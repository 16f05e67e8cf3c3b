"""Print the headline ratios, with both sides measured in one run. It takes about two minutes.

python -m scripts.performance.headline [PART ...] [--sets VOTES.csv ...]

start     the first commands after installation, with an empty and with a full kernel cache
frames    20 iterations on the standard workload, against crowd-kit
real      the default method on a real-shaped million of each set, against crowd-kit's Dawid-Skene
rounds    one iteration, in SciPy pairs
command   the command on a million votes, against a pandas and crowd-kit script

A data set has the columns item, worker and label. Without --sets, simulated ones are used.
`start` runs on the example file and the first two data sets.
"""

import argparse
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import pandas as pd

import fastcrowd as fc
from asv_bench.benchmarks import reading
from asv_bench.benchmarks.core import IDS
from asv_bench.benchmarks.workloads import (
    make_scipy_pair,
    measure_median_seconds,
    measure_seconds,
    print_table,
    replicate_votes,
    simulate_standard,
)
from fastcrowd._runtime import threads
from scripts.performance.versus_peers import DAWID_SKENE, KOS, time_peer, time_step

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "votes.csv"


def time_aggregate(frame, method):
    return measure_median_seconds(lambda: fc.aggregate(frame, method).labels)


def measure_startup(paths):
    commands = partial(reading.run_first_commands, [EXAMPLE, *paths[:2]])
    with reading.use_empty_cache(Path.cwd()):
        cold_seconds = measure_seconds(commands)
        yield (
            "first commands, cold ÷ warm",
            cold_seconds,
            measure_median_seconds(commands, 3, max_seconds=15),
        )


def measure_frames(paths):
    for ids in "integer", "numbered":
        frame = IDS[ids](simulate_standard()[0])
        yield f"crowd-kit ÷ KOS, {ids} ids", *time_both(KOS, fc.KOS(iterations=20), frame)
        peer_time, our_time = time_both(DAWID_SKENE, fc.DawidSkene(iterations=20), frame)
        yield f"crowd-kit ÷ Dawid-Skene, {ids} ids", peer_time, our_time
        yield f"crowd-kit ÷ Auto, {ids} ids", peer_time, time_aggregate(frame, "auto")


def time_both(peer, method, frame):
    return time_peer(peer, frame), time_aggregate(frame, method)


def measure_real_shaped(paths):
    for path in map(Path, paths):
        frame = replicate_votes(pd.read_csv(path), 1_000_000)
        name = path.parent.name if path.stem == "votes" else path.stem
        yield f"crowd-kit ÷ Auto, a million of {name}", *time_both(DAWID_SKENE, "auto", frame)


def measure_iterations(paths):
    graph = fc.simulate().votes.graph
    for method in fc.KOS(), fc.Harmonic(), fc.BSP():
        pair_time = measure_median_seconds(make_scipy_pair(graph), repeats=51)
        yield f"an iteration of {method.name} ÷ a SciPy pair", time_step(method, graph), pair_time


def measure_command(paths):
    reading.write_votes(1_000_000, "integer")
    path = "integer-1000000.csv"
    peer_time = min(measure_seconds(partial(reading.run_peer_script, path)) for _ in range(2))
    for method in "dawid-skene", "auto":
        run_cli = partial(reading.run_command, "aggregate", path, "-m", method, "-o", "labels.csv")
        yield (
            f"the script ÷ the command with {method}",
            peer_time,
            measure_median_seconds(run_cli, 5),
        )


PARTS = {
    "start": measure_startup,
    "frames": measure_frames,
    "real": measure_real_shaped,
    "rounds": measure_iterations,
    "command": measure_command,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
    parser.add_argument(
        "--sets",
        dest="paths",
        metavar="VOTES.csv",
        nargs="+",
        type=lambda path: Path(path).resolve(),
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, chdir(directory), threads.limit_threads(2):
        paths = options.paths or reading.write_studies()
        rows = (
            (
                name,
                f"{numerator * 1e3:,.1f} ms",
                f"{denominator * 1e3:,.1f} ms",
                f"{numerator / denominator:,.2f}",
            )
            for part in options.parts
            for name, numerator, denominator in PARTS[part](paths)
        )
        print_table(["", "first", "second", "ratio"], rows)


if __name__ == "__main__":
    main()
