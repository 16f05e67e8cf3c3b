"""Random votes, written in every layout, are read unchanged or refused."""

import json
import random
import zipfile

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.tables import parse_readings

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")

CLASSES = [["cat", "dog"], ["0", "1"], ["1", "2", "3", "4"], ["not sure", "Zoë's", "a, b"]]
WORKERS = [
    ["ann", "bob", "cy", "di", "ed"],
    *([f"{s}{k}" for k in range(1, 6)] for s in ("w", "rater")),
]
LAYOUTS = {}


def make_random_votes(seed):
    """Every item has two votes or more, and every worker and class has some."""
    rng = random.Random(seed)
    classes, workers = rng.choice(CLASSES), rng.choice(WORKERS)[: rng.randint(3, 5)]
    id_format, density = rng.choice(["{}", "p{}", "img_{}.jpg"]), rng.choice([0.6, 1])
    rows = []
    for number in range(1, rng.choice([7, 13, 31])):
        truth = classes[number % len(classes)]
        for index, worker in enumerate(workers):
            is_correct = (index - number) % len(workers) < 2
            if is_correct or rng.random() < density:
                label = truth if is_correct or rng.random() < 0.5 else rng.choice(classes)
                rows.append((id_format.format(number), worker, label))
    return pd.DataFrame(rows, columns=["item", "worker", "label"])


def register_layout(*lost_ids):
    """Register a writer, which returns its files and the options that read them.

    `lost_ids` names what the layout omits, such as the workers' names.
    """

    def register(write):
        LAYOUTS[write.__name__.removeprefix("write_")] = write, lost_ids
        return write

    return register


def to_wide(votes, rows="item", columns="worker"):
    table = votes.pivot(index=rows, columns=columns, values="label")
    return table.loc[votes[rows].unique(), votes[columns].unique()].rename_axis(columns=None)


def to_lists(votes, by="item"):
    return votes.groupby(by, sort=False).agg(list).reset_index()


def to_nested_dict(votes, outer, inner):
    return {k: dict(zip(p[inner], p["label"], strict=True)) for k, p in votes.groupby(outer)}


def write_csv(table, directory, name="votes.csv", **style):
    table.to_csv(directory / name, **style)
    return directory / name


def write_json(value, directory):
    (directory / "votes.json").write_text(json.dumps(value))
    return directory / "votes.json"


@register_layout()
def write_row_for_each_vote(votes, directory):
    return write_csv(votes, directory, index=False), {}


@register_layout()
def write_no_header(votes, directory):
    path = write_csv(votes, directory, index=False, header=False)
    return path, {"header": False, "item": 0, "worker": 1, "label": 2}


@register_layout()
def write_spaces_between_columns(votes, directory):
    return write_csv(votes, directory, index=False, sep=" "), {}


@register_layout()
def write_column_for_each_worker(votes, directory):
    return write_csv(to_wide(votes), directory), {"worker_columns": "*"}


@register_layout()
def write_column_for_each_worker_beside_an_unknown_key(votes, directory):
    return write_csv(to_wide(votes).rename_axis("photo"), directory), {"worker_columns": "*"}


@register_layout("item", "worker")
def write_bare_matrix(votes, directory):
    path = write_csv(to_wide(votes), directory, index=False, header=False)
    return path, {"header": False, "worker_columns": "*"}


@register_layout("item", "worker")
def write_array(votes, directory):
    np.save(directory / "votes.npy", to_wide(votes).fillna("").to_numpy(str))
    return directory / "votes.npy", {"worker_columns": "*"}


@register_layout()
def write_row_for_each_worker(votes, directory):
    return write_csv(to_wide(votes, "worker", "item"), directory), {"item_columns": "*"}


@register_layout()
def write_row_for_each_worker_beside_an_unknown_key(votes, directory):
    return write_csv(to_wide(votes, "worker", "item").rename_axis("who"), directory), {
        "item_columns": "*"
    }


def to_question_grid(votes):
    table = to_wide(votes)
    other = table.iloc[::-1].set_axis(table.index)
    return pd.concat({"ripe": table, "bruised": other}, axis=1).swaplevel(axis=1).sort_index(axis=1)


@register_layout()
def write_column_for_each_worker_and_question(votes, directory):
    table = to_question_grid(votes)
    return write_csv(table.set_axis(table.columns.map("_".join), axis=1), directory), {
        "label": "ripe"
    }


@register_layout()
def write_two_header_rows(votes, directory):
    return write_csv(to_question_grid(votes), directory), {"label": "ripe"}


@register_layout()
def write_two_merged_header_rows(votes, directory):
    to_question_grid(votes).to_excel(directory / "votes.xlsx")
    return directory / "votes.xlsx", {"label": "ripe"}


@register_layout()
def write_merged_items(votes, directory):
    votes.set_index(["item", "worker"]).to_excel(directory / "votes.xlsx")
    return directory / "votes.xlsx", {}


@register_layout()
def write_sheet_for_each_worker(votes, directory):
    with pd.ExcelWriter(directory / "votes.xlsx") as book:
        for worker, part in votes.groupby("worker"):
            part[["item", "label"]].to_excel(book, sheet_name=worker, index=False)
    return directory / "votes.xlsx", {"sheet": "*", "worker_per_file": True}


@register_layout()
def write_archive_with_a_file_for_each_worker(votes, directory):
    with zipfile.ZipFile(directory / "votes.zip", "w") as archive:
        for worker, part in votes.groupby("worker"):
            archive.writestr(f"votes/{worker}.csv", part[["item", "label"]].to_csv(index=False))
    return directory / "votes.zip", {"worker_per_file": True}


@register_layout("item")
def write_files_aligned_by_row(votes, directory):
    for worker, part in to_wide(votes).items():
        write_csv(part.rename("label"), directory, f"{worker}.csv", index=False)
    return directory, {"worker_per_file": True, "item": False}


@register_layout()
def write_one_hot(votes, directory):
    table = pd.get_dummies(votes, prefix="is", columns=["label"], dtype=int)
    return write_csv(table, directory, index=False), {"class_columns": "is_*"}


@register_layout("workers")
def write_counts(votes, directory):
    return write_csv(pd.crosstab(votes["item"], votes["label"]), directory), {"class_columns": "*"}


@register_layout()
def write_several_items_in_a_row(votes, directory):
    turn = votes.groupby("worker").cumcount()
    table = votes.assign(row=turn // 3, slot=turn % 3 + 1).pivot(
        index=["worker", "row"], columns="slot"
    )
    table = table.set_axis([f"{name}{slot}" for name, slot in table.columns], axis=1)
    return write_csv(table.droplevel("row"), directory), {"item": "item*", "label": "label*"}


@register_layout()
def write_several_workers_in_a_row(votes, directory):
    table = votes.assign(slot=votes.groupby("item").cumcount() + 1).pivot(
        index="item", columns="slot"
    )
    table = table.set_axis([f"{name}{slot}" for name, slot in table.columns], axis=1)
    return write_csv(table, directory), {"worker": "worker*", "label": "label*"}


@register_layout("workers")
def write_list_of_labels(votes, directory):
    return write_json(to_lists(votes)[["item", "label"]].to_dict("records"), directory), {
        "worker": False
    }


@register_layout()
def write_parallel_lists(votes, directory):
    return write_json(to_lists(votes).to_dict("records"), directory), {}


@register_layout()
def write_parallel_lists_in_parquet(votes, directory):
    to_lists(votes, "worker").to_parquet(directory / "votes.parquet")
    return directory / "votes.parquet", {}


@register_layout()
def write_parallel_lists_in_csv(votes, directory):
    return write_csv(to_lists(votes), directory, index=False), {}


@register_layout()
def write_list_of_annotations(votes, directory):
    records = [
        {"id": item, "label": "x", "work": part[["worker", "label"]].to_dict("records")}
        for item, part in votes.groupby("item")
    ]
    return write_json(records, directory), {}


@register_layout()
def write_object_keyed_by_item(votes, directory):
    return write_json(to_nested_dict(votes, "item", "worker"), directory), {"worker_columns": "*"}


@register_layout()
def write_object_keyed_by_worker(votes, directory):
    return write_json(to_nested_dict(votes, "worker", "item"), directory), {"item_columns": "*"}


@register_layout()
def write_objects_within_objects(votes, directory):
    records = [
        {
            "id": item,
            "by": {worker: {"label": label, "seconds": 9} for worker, label in part.items()},
        }
        for item, part in to_nested_dict(votes, "item", "worker").items()
    ]
    return write_json(records, directory), {"worker_columns": "by.*.label"}


def to_comparable(votes, lost_ids):
    """The votes as sorted rows of text. Ids that a layout loses become their rank."""
    votes = votes.assign(worker="") if "workers" in lost_ids else votes
    ranks = {
        role: pd.factorize(votes[role].astype(int), sort=True)[0]
        for role in lost_ids
        if role in votes
    }
    return sorted(
        votes.assign(**ranks)[["item", "worker", "label"]].astype(str).to_numpy().tolist()
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_round_trips_or_is_refused(tmp_path, name, seed):
    (write, lost_ids), votes = LAYOUTS[name], make_random_votes(f"{name} {seed}")
    path, options = write(votes, tmp_path)
    in_order = {role: pd.factorize(votes[role])[0] for role in lost_ids if role in votes}
    expected = to_comparable(votes.assign(**in_order), lost_ids)

    def is_correct_reading(added):
        result = fc.read_votes(path, **added)
        return (
            isinstance(result, fc.Votes) and to_comparable(result.to_frame(), lost_ids) == expected
        )

    assert is_correct_reading(options)
    try:
        assert is_correct_reading({})
    except ValueError as error:
        readings = parse_readings(error)
        # Where the file cannot tell two readings apart, both come before any other.
        has_tie = "question" in name or "header_rows" in name or "rows are items or" in str(error)
        assert any(
            is_correct_reading(added) and vote_count == len(votes)
            for added, vote_count in readings[: 2 if has_tie else 1]
        ), error
