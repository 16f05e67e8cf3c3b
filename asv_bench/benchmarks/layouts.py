"""Reading each table layout, compared with parsing its file and calling `Votes.from_frame`.

Run as a script, it prints the ratios: python -m asv_bench.benchmarks.layouts [N_VOTES] [LAYOUT...]
"""

import json
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fastcrowd as fc

CLASSES = np.array(["apple", "pear", "plum"])
PANEL_SIZE, CROWD_SIZE = 5, 1_000  # Total worker counts. Each item has five votes.


def simulate_votes(n_votes, n_workers):
    rng, n_items = np.random.default_rng(0), n_votes // PANEL_SIZE
    items = np.repeat(np.arange(n_items), PANEL_SIZE)
    offsets = np.tile(np.arange(PANEL_SIZE), n_items)
    workers = (rng.integers(n_workers, size=n_items)[items] + offsets) % n_workers
    truth, noise = rng.integers(3, size=n_items)[items], rng.integers(3, size=n_votes)
    labels = CLASSES[np.where(rng.random(n_votes) < 0.7, truth, noise)]
    return pd.DataFrame(
        {
            "item": np.char.add("p", items.astype(str)),
            "worker": np.char.add("w", workers.astype(str)),
            "label": labels,
        }
    )


def to_wide(votes, rows="item", columns="worker"):
    return votes.pivot(index=rows, columns=columns, values="label")


def to_lists(votes):
    cells = {
        name: column.to_numpy().reshape(-1, PANEL_SIZE).tolist() for name, column in votes.items()
    }
    return pd.DataFrame(cells | {"item": votes["item"].to_numpy()[::PANEL_SIZE]})


def to_nested_dict(votes, outer, inner):
    labels_by_key = {}
    for key, name, label in votes[[outer, inner, "label"]].to_numpy().tolist():
        labels_by_key.setdefault(key, {})[name] = label
    return labels_by_key


def to_two_questions(votes):
    return pd.concat({"ripe": to_wide(votes), "sweet": to_wide(votes)}, axis=1).swaplevel(axis=1)


def to_slots(votes):
    worker_votes = votes.sort_values("worker")
    cells = {
        name: column.to_numpy().reshape(-1, PANEL_SIZE) for name, column in worker_votes.items()
    }
    slots = {f"{n}{k + 1}": cells[n][:, k] for n in ("item", "label") for k in range(PANEL_SIZE)}
    return pd.DataFrame({"worker": cells["worker"][:, 0]} | slots)


def to_annotations(votes):
    return [
        {
            "id": item,
            "votes": [{"worker": worker, "label": label} for worker, label in labels.items()],
        }
        for item, labels in to_nested_dict(votes, "item", "worker").items()
    ]


def write_files(votes, path, **csv_options):
    path.mkdir()
    for worker, worker_votes in votes.groupby("worker"):
        worker_votes.drop(columns="worker").to_csv(
            path / f"{worker}.csv", index=False, **csv_options
        )


def write_sheets(votes, path):
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as workbook:
        for worker, worker_votes in votes.groupby("worker"):
            worker_votes.drop(columns="worker").to_excel(workbook, sheet_name=worker, index=False)


def write_array(votes, path):
    with path.open("wb") as file:
        np.save(file, np.searchsorted(CLASSES, to_wide(votes).to_numpy(str)))


def make_csv_writer(reshape, **csv_options):
    return lambda votes, path: reshape(votes).to_csv(path, **csv_options)


def make_json_writer(reshape):
    return lambda votes, path: path.write_text(json.dumps(reshape(votes)))


def make_jsonl_writer(reshape):
    return lambda votes, path: path.write_text("\n".join(map(json.dumps, reshape(votes))))


def load_json(path):
    return json.loads(path.read_text())


def load_lines(path):
    return list(map(json.loads, path.read_text().splitlines()))


def load_files(path):
    return [pd.read_csv(file) for file in path.iterdir()]


def to_records(votes):
    return to_lists(votes).to_dict("records")


# name: (worker count, writer, baseline loader, reading options)
LAYOUTS = {
    "no header": (
        CROWD_SIZE,
        make_csv_writer(pd.DataFrame, index=False, header=False),
        partial(pd.read_csv, header=None),
        {"header": False, "item": 0, "worker": 1, "label": 2},
    ),
    "spaces": (
        CROWD_SIZE,
        make_csv_writer(pd.DataFrame, index=False, sep=" "),
        partial(pd.read_csv, sep=r"\s+"),
        {},
    ),
    "column for each worker": (PANEL_SIZE, make_csv_writer(to_wide), pd.read_csv, {}),
    "row for each worker": (
        PANEL_SIZE,
        make_csv_writer(partial(to_wide, rows="worker", columns="item")),
        pd.read_csv,
        {"item_columns": "p*"},
    ),
    "two header rows": (
        PANEL_SIZE,
        make_csv_writer(to_two_questions),
        partial(pd.read_csv, header=[0, 1]),
        {"label": "ripe"},
    ),
    "one-hot": (
        CROWD_SIZE,
        make_csv_writer(partial(pd.get_dummies, columns=["label"], dtype=int), index=False),
        pd.read_csv,
        {"class_columns": "label_*"},
    ),
    "counts": (
        CROWD_SIZE,
        make_csv_writer(lambda votes: votes.value_counts(["item", "label"]).unstack(fill_value=0)),
        pd.read_csv,
        {"class_columns": "*"},
    ),
    "slots": (
        PANEL_SIZE,
        make_csv_writer(to_slots, index=False),
        pd.read_csv,
        {"item": "item*", "label": "label*"},
    ),
    "aligned files": (
        PANEL_SIZE,
        write_files,
        load_files,
        {"worker_per_file": True, "item": False},
    ),
    "sheets": (
        PANEL_SIZE,
        write_sheets,
        partial(pd.read_excel, sheet_name=None, engine="calamine"),
        {"sheet": "*", "worker_per_file": True},
    ),
    "array": (PANEL_SIZE, write_array, np.load, {"worker_columns": "*"}),
    "list of labels": (
        CROWD_SIZE,
        make_jsonl_writer(lambda votes: to_lists(votes[["item", "label"]]).to_dict("records")),
        load_lines,
        {"worker": False},
    ),
    "parallel lists": (CROWD_SIZE, make_jsonl_writer(to_records), load_lines, {}),
    "parallel lists in Parquet": (
        CROWD_SIZE,
        lambda votes, path: to_lists(votes).to_parquet(path),
        pd.read_parquet,
        {},
    ),
    "parallel lists in CSV": (CROWD_SIZE, make_csv_writer(to_lists, index=False), pd.read_csv, {}),
    "list of annotations": (CROWD_SIZE, make_json_writer(to_annotations), load_json, {}),
    "keyed by item": (
        CROWD_SIZE,
        make_json_writer(partial(to_nested_dict, outer="item", inner="worker")),
        load_json,
        {"worker_columns": "*"},
    ),
    "keyed by worker": (
        CROWD_SIZE,
        make_json_writer(partial(to_nested_dict, outer="worker", inner="item")),
        load_json,
        {"item_columns": "*"},
    ),
}


class Layouts:
    params = (list(LAYOUTS), [100_000, 1_000_000])
    param_names = ("layout", "votes")
    timeout = 600

    def setup(self, layout, n_votes):
        n_workers, write, self.load, self.options = LAYOUTS[layout]
        self.directory, self.votes = (
            tempfile.TemporaryDirectory(),
            simulate_votes(n_votes, n_workers),
        )
        self.path = Path(self.directory.name, "votes")
        write(self.votes, self.path)
        assert fc.read_votes(self.path, **self.options).n_votes == n_votes

    def teardown(self, *_):
        self.directory.cleanup()

    def time_read(self, *_):
        fc.read_votes(self.path, **self.options)

    def time_baseline(self, *_):
        self.load(self.path)
        fc.Votes.from_frame(self.votes)


def print_read_ratio(name, benchmark):
    """Print the minimum CPU time of reading, and its ratio to that of the baseline."""
    read_time, baseline_time = (
        min(timeit.repeat(function, timer=time.process_time, number=1, repeat=5))
        for function in (benchmark.time_read, benchmark.time_baseline)
    )
    print(f"{name:28}{read_time * 1e3:8.0f} ms{read_time / baseline_time:6.2f} × baseline")


if __name__ == "__main__":
    size, *names = sys.argv[1:] or ["100000"]
    for name in names or LAYOUTS:
        (benchmark := Layouts()).setup(name, int(size))
        print_read_ratio(name, benchmark)
        benchmark.teardown()
