"""Time `rank_items` against evalica, choix and arena-rank, in under two minutes.

python -m venv peers && peers/bin/pip install evalica choix arena-rank pyarrow
python -m scripts.performance.ranking_speed peers/bin/python
python -m scripts.performance.ranking_speed --memory
"""

import argparse
import json
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import fastcrowd as fc
from asv_bench.benchmarks.ranking import simulate_arena_log
from scripts.performance import ranking_peers
from scripts.performance.ranking_peers import time_function

# evalica and choix hold several dense item-by-item matrices, each 3.2 GB at 20,000 items.
PEERS_BY_ITEM_COUNT = {200: ["evalica", "choix", "arena-rank"], 20_000: ["arena-rank"]}


def compare_with_peers(peer_python, n_items):
    frame = simulate_arena_log(n_items, 1_000_000)
    fc.rank_items(frame).item_table()
    wall, cpu = min(time_function(lambda: fc.rank_items(frame)) for _ in range(5))
    print(f"{n_items:,} items\n  fastcrowd: {wall:.3f} s, CPU {cpu:.3f} s")
    table_wall, table_cpu = min(time_function(fc.rank_items(frame).item_table) for _ in range(3))
    print(f"  intervals: {table_wall / wall:.1f} times the fit, CPU {table_cpu / cpu:.1f} times")
    with tempfile.TemporaryDirectory() as directory:
        frame.to_parquet(path := Path(directory, "log.parquet"))
        for peer in PEERS_BY_ITEM_COUNT[n_items]:
            command = [peer_python, ranking_peers.__file__, peer, path]
            peer_wall, peer_cpu = json.loads(subprocess.check_output(command))
            print(
                f"  {peer}: {peer_wall:.2f} s ({peer_wall / wall:.0f} times), "
                f"CPU {peer_cpu:.2f} s ({peer_cpu / cpu:.0f} times)"
            )


def measure_memory(n_items=1_000_000, n_comparisons=10_000_000):
    """Print the peak of NumPy's and Python's allocations, apart from the input frame."""
    frame, _ = fc.simulation.simulate_comparisons(n_items, n_comparisons)
    fc.rank_items(simulate_arena_log(2_000, 100_000)).item_table()
    tracemalloc.start()
    rankings = []
    steps = {
        "scores": lambda: rankings.append(fc.rank_items(frame)),
        "intervals": lambda: rankings[0].item_table(),
    }
    for name, step in steps.items():
        wall, cpu = time_function(step)
        peak_bytes = tracemalloc.get_traced_memory()[1] / n_comparisons
        print(f"{name}: {wall:.1f} s, CPU {cpu:.1f} s, {peak_bytes:.0f} bytes per comparison")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", nargs="?", default="python")
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    if arguments.memory:
        measure_memory()
    else:
        for item_count in PEERS_BY_ITEM_COUNT:
            compare_with_peers(arguments.peer_python, item_count)
