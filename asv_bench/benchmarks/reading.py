"""File reading and the CLI, compared with pyarrow and with a pandas and crowd-kit script."""

import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pandas as pd
import pyarrow as pa
from pyarrow import csv

import fastcrowd as fc

from .workloads import simulate_standard, simulate_study, to_hashed_ids, to_text_ids

IDS = {"integer": lambda frame: frame, "text": to_text_ids, "hashed": to_hashed_ids}

PEER_SCRIPT = """
import sys
import pandas as pd
from crowdkit.aggregation import DawidSkene
votes = pd.read_csv(sys.argv[1]).rename(columns={"item": "task"})
DawidSkene().fit_predict(votes).to_csv("peer-labels.csv")
"""


def write_votes(n_votes, ids):
    IDS[ids](simulate_standard(n_votes)[0]).to_csv(f"{ids}-{n_votes}.csv", index=False)


def read_with_pyarrow(path):
    """Parse and dictionary-encode `path` with pyarrow: a lower bound on reading time."""
    convert_options = csv.ConvertOptions(
        column_types=dict.fromkeys(["item", "worker"], pa.string())
    )
    return [
        column.dictionary_encode() for column in csv.read_csv(path, None, None, convert_options)
    ]


def run_command(*arguments):
    subprocess.run([sys.executable, "-m", "fastcrowd", *arguments], check=True, capture_output=True)


def run_first_commands(paths):
    """Run `aggregate` on each of `paths`, and then `report` on the first."""
    for path in paths:
        run_command("aggregate", path, "-o", "labels.csv")
    run_command("report", paths[0], "-o", "report.html")


def write_studies():
    """Write small data sets with 2 and 4 classes, and return their paths."""
    for n_classes in 2, 4:
        simulate_study(n_classes)[0].to_csv(f"study-{n_classes}.csv", index=False)
    return ["study-2.csv", "study-4.csv"]


def use_empty_cache(directory):
    return mock.patch.dict(os.environ, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=directory))


def run_peer_script(path):
    subprocess.run([sys.executable, "-c", PEER_SCRIPT, path], check=True, capture_output=True)


class MillionRows:
    params = (list(IDS),)
    param_names = ("ids",)

    def setup_cache(self):
        for ids in IDS:
            write_votes(1_000_000, ids)
            pd.read_csv(f"{ids}-1000000.csv").to_parquet(f"{ids}.parquet")

    def setup(self, ids):
        self.path = f"{ids}-1000000.csv"
        fc.read_votes(self.path)

    def time_csv(self, ids):
        fc.read_votes(self.path)

    def time_pyarrow_baseline(self, ids):
        read_with_pyarrow(self.path)

    def time_parquet(self, ids):
        fc.read_votes(f"{ids}.parquet")


def skip_without_crowd_kit(*_):
    if not find_spec("crowdkit"):
        raise NotImplementedError


class Command:
    params = ([8_000, 1_000_000],)
    param_names = ("votes",)
    number, repeat, warmup_time, timeout = 1, 2, 0, 600

    def setup_cache(self):
        for n_votes in self.params[0]:
            write_votes(n_votes, "text")
            self.time_aggregate(n_votes)  # Fills numba's cache.

    def time_aggregate(self, n_votes):
        run_command("aggregate", f"text-{n_votes}.csv", "-o", "labels.csv")

    def time_crowd_kit_script(self, n_votes):
        run_peer_script(f"text-{n_votes}.csv")

    time_crowd_kit_script.setup = skip_without_crowd_kit


class FirstCommands:
    number, repeat, warmup_time, timeout = 1, 2, 0, 600

    def setup(self):
        self.paths = write_studies()
        run_first_commands(self.paths)

    def time_cold(self):
        with use_empty_cache(Path.cwd()):
            run_first_commands(self.paths)

    def time_warm(self):
        run_first_commands(self.paths)


def time_help():
    run_command("--help")
