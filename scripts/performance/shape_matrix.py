"""Print a table of speeds on each shape.

python -m scripts.performance.shape_matrix TABLE VOTES [ROW ...]

methods   nanoseconds per vote, from frame to labels
jobs      nanoseconds per vote for the readers, the command and the analyses
peer      how many times faster than crowd-kit's same method, both at their defaults
adapters  the same for the classes in fastcrowd.crowdkit

crowd-kit is stopped once it has taken --max-ratio times as long, and the cell then says ">".
So does a cell whose own run passes --timeout.
"""

import argparse
import multiprocessing
import tempfile
import warnings
from contextlib import chdir
from functools import partial

import fastcrowd as fc
from asv_bench.benchmarks.shapes import JOBS, prepare_jobs, run_job
from asv_bench.benchmarks.workloads import (
    SHAPES,
    get_warm_up_size,
    make_gold,
    measure_median_seconds,
    measure_seconds,
    print_table,
)
from fastcrowd import methods
lazy from scripts.crowd_kit import aggregation

PEERS = {
    "MajorityVote": "majority",
    "Wawa": "weighted-majority",
    "ZeroBasedSkill": fc.WeightedMajority(iterations="converge"),
    "GoldMajorityVote": fc.WeightedMajority(weights="gold"),
    "DawidSkene": "dawid-skene",
    "OneCoinDawidSkene": "em",
    "KOS": "kos",
    "GLAD": "glad",
    "MACE": "mace",
    "MMSR": "mmsr",
}


def time_adaptively(call):
    first_time = measure_seconds(call)
    return first_time if first_time > 0.5 else measure_median_seconds(call, max_seconds=0.5)


def run_with_timeout(timeout, function, *args):
    """Run `function` in a child process. Return its result or exception, or None on timeout."""

    def run_in_child():
        try:
            sender.send(function(*args))
        except Exception as error:
            sender.send(error)

    receiver, sender = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=run_in_child)
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else None
    except EOFError as error:  # The system killed it.
        return error
    finally:
        child.kill()
        child.join()


def measure_cell(call, options, peer_call=None):
    our_time = run_with_timeout(options.timeout, time_adaptively, call)
    if isinstance(our_time, Exception):
        return "refused" if isinstance(our_time, MemoryError) else "failed"
    if our_time is None:
        return f">{options.timeout / options.votes * 1e9:,.0f}"
    if peer_call is None:
        return f"{our_time / options.votes * 1e9:,.0f}"
    peer_time = run_with_timeout(options.max_ratio * our_time + 0.1, measure_seconds, peer_call)
    if isinstance(peer_time, Exception):
        return "crowd-kit fails"
    return f">{options.max_ratio}×" if peer_time is None else f"{peer_time / our_time:.0f}×"


def make_aggregate_call(method, frame):
    gold = make_gold(frame, method)
    return lambda: fc.aggregate(frame, method, gold=gold).labels


def make_fit_predict_call(module, name, frame):
    gold = make_gold(frame, PEERS[name])
    data = frame.rename(columns={"item": "task"}), *([] if gold is None else [gold])
    return lambda: getattr(module, name)().fit_predict(*data)


def measure_methods(shape, rows, options):
    frame, warm_up = (
        SHAPES[shape](size)[0] for size in (options.votes, get_warm_up_size(options.votes))
    )
    for row in rows:
        method, peer_call = PEERS.get(row, row), None
        if methods.resolve_method(method).two_classes_only and frame["label"].max() > 1:
            yield ""
            continue
        make_call = partial(make_aggregate_call, method)
        if options.table == "adapters":
            make_call = partial(make_fit_predict_call, fc.crowdkit, row)
        if options.table != "methods":
            peer_call = make_fit_predict_call(aggregation, row, frame)
        make_call(warm_up)()
        yield measure_cell(make_call(frame), options, peer_call)


def measure_jobs(shape, rows, options):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        warm_up = prepare_jobs(shape, get_warm_up_size(options.votes))
        for job in rows:
            run_job(job, *warm_up)
        inputs = prepare_jobs(shape, options.votes)
        yield from (measure_cell(partial(run_job, job, *inputs), options) for job in rows)


TABLES = {
    "methods": (measure_methods, methods.CLASS_NAMES),
    "jobs": (measure_jobs, JOBS),
    "peer": (measure_methods, PEERS),
    "adapters": (measure_methods, PEERS),
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("votes", type=int)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--max-ratio", type=int, default=30)
    parser.add_argument("--timeout", type=int, default=60, help="seconds for each of our runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    measure_column, all_rows = TABLES[options.table]
    rows = options.rows or list(all_rows)
    columns = [list(measure_column(shape, rows, options)) for shape in options.shapes]
    print_table(["", *options.shapes], zip(rows, *columns, strict=True))


if __name__ == "__main__":
    main()
