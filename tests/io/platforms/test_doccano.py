"""doccano: a file per member, with example metadata in its rows and "#" between classes."""

import pytest

import fastcrowd as fc
from tests.support.exports import write_json, write_table
from tests.support.tables import to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error")


def write_member(path, labels, first_id=0, texts="pqrs", **metadata):
    """Write one member's `labels`. Each keyword in `metadata` has a value per example."""
    is_csv = path.suffix == ".csv"
    records = [
        {"id": first_id + index, "text": texts[index]}
        | {name: values[index] for name, values in metadata.items()}
        | {"label": label if is_csv else [label], "Comments": ""}
        for index, label in enumerate(labels)
    ]
    return (write_table if is_csv else write_json)(path, records)


def read_csv_labels(directory, labels, **options):
    paths = [write_member(directory / f"{name}.csv", labels) for name in ("ann", "bob")]
    return fc.aggregate(fc.read_votes(paths, **options), "majority").labels.tolist()


def test_blank_label_is_no_vote(tmp_path):
    paths = [
        write_member(tmp_path / "ann.csv", ["Go#Rust", "C#"]),
        write_member(tmp_path / "bob.csv", ["Go", ""]),
    ]
    votes = fc.read_votes(paths)
    assert (votes.n_votes, votes.classes.tolist()) == (3, ["C#", "Go", "Rust"])


def test_spans_and_shared_projects_are_rejected(tmp_path):
    with pytest.raises(ValueError, match="only spans in 'label'"):
        fc.read_votes(write_member(tmp_path / "ann.json", [[0, 4, "NAME"]]))
    with pytest.raises(ValueError, match="has no worker ids"):
        fc.read_votes(write_member(tmp_path / "all.json", ["cat", "dog"]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["room #1", "room #2"], ["room #1", "room #2"]),
        (["room #1#room #2", "room #2"], [("room #1", "room #2"), ("room #2",)]),
        (["F##Go", "F#"], [("F#", "Go"), ("F#",)]),
        (["#art##fun", "#fun"], [("#art", "#fun"), ("#fun",)]),
    ],
)
def test_separator_is_inferred_from_other_cells(cells, expected, tmp_path):
    assert read_csv_labels(tmp_path, cells) == expected


@pytest.mark.parametrize(
    ("cells", "classes", "expected"),
    [
        (["no#1", "no#2"], ["no#1", "no#2"], ["no#1", "no#2"]),
        (["F##Go", "F#Go"], ["F", "F#", "Go"], [("F#", "Go"), ("F", "Go")]),
    ],
)
def test_ambiguous_separator_requires_classes(cells, classes, expected, tmp_path):
    with pytest.raises(ValueError, match=r"'#' in .*classes="):
        read_csv_labels(tmp_path, cells)
    assert read_csv_labels(tmp_path, cells, classes=classes) == expected


@pytest.mark.parametrize("suffix", [".csv", ".json"])
@pytest.mark.parametrize("field", ["user", "user_id", "annotator"])
def test_example_metadata_is_not_worker_id(field, suffix, tmp_path):
    paths = [
        write_member(tmp_path / f"{name}{suffix}", ["cat", "dog"], **{field: ["u1", "u2"]})
        for name in ("ann", "bob")
    ]
    votes = fc.read_votes(paths)
    assert (votes.n_votes, votes.workers.tolist()) == (4, ["ann", "bob"])


def test_user_field_that_varies_within_item_is_worker_id(tmp_path):
    paths = [
        write_member(tmp_path / f"{name}.csv", ["cat", "dog"], user=[user, user])
        for name, user in [("first", "u1"), ("second", "u2")]
    ]
    votes = fc.read_votes(paths, item="id", label="label")
    assert votes.workers.tolist() == ["u1", "u2"]


@pytest.mark.parametrize("suffix", [".csv", ".json"])
@pytest.mark.parametrize("second_first_id", [0, 10])
def test_separate_projects_are_matched_by_text(second_first_id, suffix, tmp_path):
    paths = [
        write_member(tmp_path / f"ann{suffix}", ["cat", "dog"], texts="pq"),
        write_member(tmp_path / f"bob{suffix}", ["dog", "cat"], second_first_id, texts="qp"),
    ]
    expected = [["p", "ann", "cat"], ["p", "bob", "cat"], ["q", "ann", "dog"], ["q", "bob", "dog"]]
    assert to_sorted_rows(fc.read_votes(paths)) == expected


def test_duplicate_texts_in_one_project_remain_separate_items(tmp_path):
    paths = [write_member(tmp_path / f"{name}.json", "xyx", texts="ppq") for name in "ab"]
    assert fc.read_votes(paths).items.tolist() == ["0", "1", "2"]


def test_batches_of_plain_table_are_not_members(tmp_path):
    paths = [
        write_member(tmp_path / "part1.csv", ["cat", "dog"], first_id=0, texts="pq"),
        write_member(tmp_path / "part2.csv", ["cat", "dog"], first_id=2, texts="rs"),
    ]
    with pytest.raises(ValueError, match="found no worker column"):
        fc.read_votes(paths)
