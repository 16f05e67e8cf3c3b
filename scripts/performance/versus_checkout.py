"""Print this checkout's speed-up over another, such as a release, in under two minutes.

python -m scripts.performance.versus_checkout OTHER_CHECKOUT [--cases REGEX] [--threads N]

Each checkout runs in its own process, and their runs alternate. A figure is the fastest of a few
warm runs, from a frame or a file to the labels. With one thread it is CPU time, which other load
on the machine affects least, and otherwise wall-clock time. A checkout whose kernel cache is empty
needs about a minute more.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir
from functools import cache, partial
from pathlib import Path

from asv_bench.benchmarks import workloads

MAX_RUNS, MIN_RUNS, SECONDS_PER_CASE = 25, 2, 3.0

# It reads a path and a method from each line of its input, and prints the seconds of that run.
TIMER_SCRIPT = """
import functools, resource, subprocess, sys, time, warnings
import pandas as pd
import fastcrowd as fc

warnings.simplefilter("ignore")
threads, read_frame = int(sys.argv[1]), functools.lru_cache(1)(pd.read_parquet)

def get_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() if threads > 1 else time.process_time() + sum(children[:2])

for line in sys.stdin:
    path, method = line.split(maxsplit=1)
    source = read_frame(path) if path.endswith(".parquet") else path
    start = get_seconds()
    if method.strip() == "command":
        command = [sys.executable, "-m", "fastcrowd", "aggregate", path, "-o", "labels.csv"]
        subprocess.run(command, check=True, capture_output=True)
    else:
        fc.aggregate(source, eval("fc." + method), threads=threads).labels
    print(get_seconds() - start, flush=True)
"""

SIMULATORS = {
    "standard": workloads.simulate_standard,
    "text-ids": lambda: [workloads.to_text_ids(workloads.simulate_standard()[0])],
    "10-classes": partial(workloads.simulate_standard, n_classes=10),
    "500-classes": partial(workloads.simulate_standard, 100_000, n_classes=500),
    "8000-votes": workloads.simulate_study,
}

CASES = [
    ("standard.parquet", "Majority()"),
    ("standard.parquet", "KOS(iterations=20)"),
    ("standard.parquet", "Harmonic(iterations=20)"),
    ("standard.parquet", "DawidSkene(iterations=20)"),
    ("standard.parquet", "BSP(iterations=20)"),
    ("standard.parquet", "Auto()"),
    ("10-classes.parquet", "DawidSkene(iterations=20)"),
    ("500-classes.parquet", "MACE(iterations=20)"),
    ("500-classes.parquet", "BWA(iterations=20)"),
    ("500-classes.parquet", "GLAD(iterations=20)"),
    ("8000-votes.parquet", "KOS(iterations=100)"),
    ("8000-votes.parquet", "DawidSkene(iterations=100)"),
    ("8000-votes.parquet", "Auto()"),
    ("8000-votes.csv", "command"),
    ("standard.csv", "Majority()"),
    ("text-ids.parquet", "Majority()"),
    ("text-ids.csv", "Majority()"),
]


@cache
def write_votes(name):
    path = Path(name)
    frame = SIMULATORS[path.stem]()[0]
    (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)


def start_timer(checkout, threads):
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    # An installed package has its bytecode, so cache that, outside the checkout.
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(Path.cwd() / "cache")}
    command = [sys.executable, "-c", TIMER_SCRIPT, str(threads)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)


def time_run(timer, path, method):
    print(path, method, file=timer.stdin, flush=True)
    return float(timer.stdout.readline())


def measure_case(timers, path, method):
    write_votes(path)
    runs = []
    while len(runs) < MIN_RUNS or (
        len(runs) < MAX_RUNS and sum(map(sum, runs[1:])) < SECONDS_PER_CASE
    ):
        runs.append([time_run(timer, path, method) for timer in timers])
    other, current = map(min, zip(*runs, strict=True))
    times = f"{other * 1e3:,.1f} ms", f"{current * 1e3:,.1f} ms"
    return path, method, *times, f"{other / current:.2f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("other_checkout", type=Path)
    parser.add_argument("--cases", default="", metavar="REGEX")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    checkouts = options.other_checkout.resolve(), Path(__file__).resolve().parents[2]
    cases = [case for case in CASES if re.search(options.cases, " ".join(case))]
    with tempfile.TemporaryDirectory() as directory, chdir(directory), ExitStack() as stack:
        timers = [stack.enter_context(start_timer(path, options.threads)) for path in checkouts]
        rows = (measure_case(timers, *case) for case in cases)
        workloads.print_table(["votes", "method", "other", "this", "speed-up"], rows)


if __name__ == "__main__":
    main()
