"""Print the tables of docs/scale.md. All of them take about ten minutes and 12 GB.

python -m scripts.performance.scale_table WORK_DIRECTORY --plot scale.png
python -m scripts.performance.scale_table WORK_DIRECTORY --crowd real-shaped --methods auto
python -m scripts.performance.scale_table WORK_DIRECTORY --cluster
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import psutil

import fastcrowd as fc
from asv_bench.benchmarks.scale import ensure_parquet_file, load_partitions, start_local_client
from asv_bench.benchmarks.workloads import measure_median_seconds, print_table
from fastcrowd import methods

METHOD_NAMES = "dawid-skene", "harmonic", "auto", "bsp"
SIZES = [10**power for power in range(4, 9)]


def run_in_subprocess(function, *args):
    """Run `function` in a new process, so that its peak memory is measured in isolation."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def measure_aggregate(name, path):
    start = time.perf_counter()
    assert len(fc.aggregate(path, name).labels)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure_warm_aggregate(name, path, warm_up):
    measure_aggregate(name, warm_up)
    return measure_aggregate(name, path)


def time_threaded_iterations(path, names):
    graph = fc.read_votes(path).graph
    return [time_iteration(name, graph) for name in names]


def time_iteration(name, graph):
    return measure_median_seconds(
        methods.create_method(name).start(graph).step, repeats=7, max_seconds=10
    )


def print_scaling_table(directory, crowd, names, sizes):
    # The warm-up is large enough to compile the same kernels, and too small to set the peak.
    path_pairs = [
        [
            ensure_parquet_file(n_votes, directory, crowd=crowd)
            for n_votes in (size, min(size, 3 * 10**6))
        ]
        for size in sizes
    ]
    runs = {
        name: [run_in_subprocess(measure_warm_aggregate, name, *paths) for paths in path_pairs]
        for name in names
    }
    rows = [
        [name, *(f"{seconds:.3g} s, {peak / 1e9:.1f} GB" for seconds, peak in runs[name])]
        for name in runs
    ]
    print_table(["", *(f"{size:,}" for size in sizes)], rows)
    return runs


def plot_scaling(runs, sizes, plot_path):
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for name, measured in runs.items():
        axes[0].loglog(sizes, [seconds for seconds, _ in measured], "o-", label=name)
        axes[1].semilogx(sizes, [peak / 1e9 for _, peak in measured], "o-")
    axes[0].set(title="Parquet to labels", xlabel="votes", ylabel="seconds")
    axes[1].set(title="Peak memory of the process", xlabel="votes", ylabel="GB", ylim=0)
    axes[0].legend(frameon=False)
    figure.savefig(plot_path, dpi=100)


def measure_cluster_iterations(path, names):
    """Return the seconds and the loopback bytes of one iteration of each method."""
    with start_local_client() as client:
        graph, measurements = load_partitions(client, path), []
        for name in names:
            seconds, fit = time_iteration(name, graph), methods.create_method(name).start(graph)
            fit.step()
            initial_bytes = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            fit.step()
            measurements.append(
                (seconds, psutil.net_io_counters(pernic=True)["lo"].bytes_sent - initial_bytes)
            )
    return measurements


def print_cluster_table(directory, n_workers):
    path, names = (
        ensure_parquet_file(2 * 10**7, directory, n_workers),
        ("kos", "harmonic", "dawid-skene", "auto"),
    )
    measurements = zip(
        names,
        run_in_subprocess(time_threaded_iterations, path, names),
        run_in_subprocess(measure_cluster_iterations, path, names),
        strict=True,
    )
    rows = [
        [
            name,
            f"{thread_time * 1e3:.0f} ms",
            f"{cluster_time * 1e3:.0f} ms",
            f"{cluster_time / thread_time:.1f}",
            f"{sent_bytes / 1e6:.0f} MB",
        ]
        for name, thread_time, (cluster_time, sent_bytes) in measurements
    ]
    print_table([f"{n_workers:,} workers", "threads", "cluster", "ratio", "sent"], rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--crowd", default="standard", help="standard, real-shaped, or a CSV file of votes to copy"
    )
    parser.add_argument("--methods", nargs="+", default=METHOD_NAMES)
    parser.add_argument("--votes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--plot", help="path of a plot of the table")
    parser.add_argument("--cluster", action="store_true", help="time one iteration on Dask instead")
    options = parser.parse_args()
    options.directory.mkdir(exist_ok=True)
    if options.cluster:
        for n_workers in 10_000, 200_000:
            print_cluster_table(options.directory, n_workers)
        return
    runs = print_scaling_table(options.directory, options.crowd, options.methods, options.votes)
    if options.plot:
        plot_scaling(runs, options.votes, options.plot)


if __name__ == "__main__":
    main()
