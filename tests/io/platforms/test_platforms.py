"""Each platform's fixture file yields the expected votes."""

import json

import pandas as pd
import polars as pl
import pytest
from pyarrow import parquet

import fastcrowd as fc
from tests.support.data import DATA, ROOT
from tests.support.tables import to_sorted_rows

EXPORTS = ROOT / "tests" / "fixtures" / "exports"
REAL_EXPORTS = DATA.parent / "exports"

# file: (the question, how many answers it drops and why, how many items are gold)
SAME_VOTES = {
    "mturk.csv": ("Answer.pet.label", {"rejected": 2}, 0),
    "mturk-task-answers.csv": ("pet", {"rejected": 1}, 0),
    "toloka.tsv": ("pet", {"rejected": 1}, 1),
    "appen.csv": (None, {"tainted": 1}, 1),
    "zooniverse.csv": ("T0", {}, 1),
    "prodigy.jsonl": (None, {"rejected": 1}, 0),
    "label-studio.json": (None, {"cancelled": 1, "rejected": 1}, 1),
    "label-studio.min.json": (None, {}, 0),
    "label-studio.csv": (None, {}, 0),
}


def assert_expected_votes(votes, name):
    _, dropped, gold_count = SAME_VOTES[name]
    frame = votes.to_frame()
    assert frame.groupby("item")["label"].agg(list).tolist() == [["cat", "cat"], ["dog", "cat"]]
    assert votes.n_workers == 2
    assert votes.gold == dict.fromkeys(votes.items[:gold_count], "cat")
    assert {note.split()[0]: n for note, n in votes.notes.items() if "dropped" in note} == dropped


@pytest.mark.parametrize("name", SAME_VOTES)
def test_export_yields_expected_votes(name):
    assert_expected_votes(fc.read_votes(EXPORTS / name, label=SAME_VOTES[name][0]), name)


@pytest.mark.parametrize("name", [name for name in SAME_VOTES if name.endswith("sv")])
def test_export_is_read_from_pandas_frame(name):
    frame = pd.read_csv(EXPORTS / name, sep="\t" if name.endswith("tsv") else ",")
    assert_expected_votes(
        fc.Votes.from_frame(frame.rename(columns=str.upper), label=SAME_VOTES[name][0]), name
    )


@pytest.mark.parametrize("name", [name for name in SAME_VOTES if ".json" in name])
def test_nested_export_is_read_from_pandas_frame(name):
    frame = pd.read_json(EXPORTS / name, lines=name.endswith("jsonl"))
    assert_expected_votes(fc.Votes.from_frame(frame), name)


def test_normalized_export_is_read_completely_or_rejected():
    tasks = json.loads((EXPORTS / "label-studio.json").read_text())
    with pytest.raises(ValueError, match=r"is nested.*pass the path"):
        fc.Votes.from_frame(pd.json_normalize(tasks))
    rows = [
        {"id": 1, "annotator": worker, "annotation_id": worker, "pet": answer}
        for worker, answer in enumerate(["cat", {"choices": ["cat", "dog"]}])
    ]
    votes = fc.Votes.from_frame(pd.json_normalize(rows))
    assert (votes.n_votes, votes.classes.tolist()) == (2, ["cat", "dog"])


def test_nested_export_is_read_from_arrow(tmp_path):
    values = [{"choices": ["cat"]}, {"choices": ["dog"]}, {"start": 1, "choices": ["tail"]}]
    annotations = [
        {"completed_by": worker, "result": [{"from_name": "pet", "value": value}]}
        for worker, value in enumerate(values)
    ]
    tasks = [{"id": 1, "data": {"text": "a"}, "annotations": annotations}]
    pd.DataFrame(tasks).to_parquet(path := tmp_path / "tasks.parquet")
    for source in path, pd.read_parquet(path), pl.read_parquet(path), parquet.read_table(path):
        assert to_sorted_rows(fc.aggregate(source, "majority").votes) == [
            ["1", "0", "cat"],
            ["1", "1", "dog"],
        ]


@pytest.mark.parametrize(
    ("name", "question", "labels"),
    [
        ("mturk.csv", "size", ["big", "small", "big"]),
        ("mturk-task-answers.csv", "blurred", [True, False]),
        ("toloka.tsv", "OUTPUT:json", ["cat", "cat", "dog", "cat"]),
        ("zooniverse.csv", "T3", ["LYNX"]),
    ],
)
def test_label_selects_question(name, question, labels):
    assert fc.read_votes(EXPORTS / name, label=question).to_frame()["label"].tolist() == labels


@pytest.mark.parametrize(
    ("name", "question", "stripes"),
    [
        ("mturk.csv", "marks", [True, False, True, True]),
        ("mturk-task-answers.csv", "marks", [True, False, False, False]),
        ("zooniverse.csv", "T2", [True, False]),
    ],
)
def test_checkboxes_are_multilabel(name, question, stripes):
    votes = fc.read_votes(EXPORTS / name, label=question)
    assert votes.classes.tolist() == ["spots", "stripes"]
    assert votes.option("stripes").to_frame()["label"].tolist() == stripes


@pytest.mark.parametrize("label", [None, "colour"])
def test_error_lists_questions(label):
    with pytest.raises(ValueError, match=r"'pet' \(4 answers\), .*'size' \(3 answers\)"):
        fc.read_votes(EXPORTS / "mturk.csv", label=label)


def test_item_option_keeps_items_of_rejected_assignments():
    votes = fc.read_votes(EXPORTS / "mturk.csv", item="Input.photo", label="pet")
    assert (votes.items.tolist(), votes.n_votes) == (["one\nphoto", "three", "two"], 4)


def test_format_overrides_recognition():
    columns = {"item": "_unit_id", "worker": "_worker_id", "label": "pet"}
    assert fc.read_votes(EXPORTS / "appen.csv", format="long", **columns).n_votes == 5
    with pytest.raises(ValueError, match="requires the fields 'HITId'"):
        fc.read_votes(EXPORTS / "appen.csv", format="mturk")


def test_gold_authors_are_cleared_with_gold():
    assert fc.read_votes(EXPORTS / "label-studio.json").gold_authors == [("1", "1")]
    votes = fc.read_votes(EXPORTS / "label-studio.json", gold=False)
    assert (votes.gold, votes.gold_authors) == ({}, [])


@pytest.mark.parametrize("is_flat", [False, True])
def test_label_studio_with_a_project_for_each_worker(tmp_path, is_flat):
    paths = [tmp_path / "ann.json", tmp_path / "bob.json"]
    for number, path in enumerate(paths):
        data = {"photo": f"/data/upload/{number}/0a1b2c3{number}-a.jpg"}
        result = [{"from_name": "pet", "value": {"choices": ["cat"]}}]
        full = {"data": data, "annotations": [{"completed_by": 1, "result": result}]}
        flat = data | {"pet": "cat", "annotator": 1, "annotation_id": 1}
        path.write_text(json.dumps([{"id": number} | (flat if is_flat else full)]))
    for item in (None, "photo"):
        votes = fc.read_votes(paths, label="pet", item=item, worker_per_file=True)
        assert (votes.items.tolist(), votes.workers.tolist()) == (["a.jpg"], ["ann", "bob"])
    with pytest.raises(ValueError, match="worker_per_file=True"):
        fc.read_votes(paths, label="pet")


def test_prodigy_reject_is_vote_without_options(tmp_path):
    lines = [
        {"_input_hash": 1, "label": "SPAM", "answer": answer, "_session_id": answer}
        for answer in ("accept", "reject", "ignore")
    ]
    (path := tmp_path / "spam.jsonl").write_text("\n".join(map(json.dumps, lines)))
    votes = fc.read_votes(path)
    assert votes.classes.tolist() == ["accept", "reject"]
    assert votes.notes == {"ignored answers dropped": 1}


def test_zooniverse_workflows_are_not_mixed():
    frame = pd.read_csv(EXPORTS / "zooniverse.csv").assign(workflow_id=[5, 5, 5, 6, 6])
    with pytest.raises(ValueError, match=r"'5/T0'.*'6/T0'"):
        fc.Votes.from_frame(frame, label="T0")
    assert fc.Votes.from_frame(frame, label="6/T0").n_votes == 2


def test_invalid_json_cell_error_names_line(tmp_path):
    text = (EXPORTS / "mturk-task-answers.csv").read_text().replace('""hard""}', "")
    (path := tmp_path / "batch.csv").write_text(text)
    with pytest.raises(ValueError, match="invalid MTurk data in line 5"):
        fc.read_votes(path, label="pet")


@pytest.mark.skipif(
    not REAL_EXPORTS.exists(), reason="the directory of real exports does not exist"
)
@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("mturk.csv", {}, (36, 12, 3, 0)),
        ("mturk-task-answers.csv", {"label": "sentiment"}, (36, 12, 3, 0)),
        ("toloka.tsv", {"label": "OUTPUT:result"}, (900, 90, 30, 90)),
        ("label-studio.json", {}, (65, 24, 3, 22)),
        ("label-studio-edge.json", {"repeats": "keep"}, (9, 6, 3, 1)),
        ("label-studio-edge.min.json", {"repeats": "keep"}, (9, 5, 4, 0)),
        ("label-studio-edge.csv", {"repeats": "keep"}, (9, 5, 4, 0)),
        ("prodigy.jsonl", {}, (363, 122, 3, 0)),
        ("zooniverse.csv", {"label": "T2", "repeats": "first"}, (202, 69, 26, 11)),
        ("appen.csv", {}, (150, 10, 67, 0)),
        ("appen-checkbox.csv", {}, (150, 10, 67, 0)),
        ("wide.csv", {"item": "case_id"}, (3905, 781, 10, 0)),
    ],
)
def test_real_export(name, options, counts):
    votes = fc.read_votes(REAL_EXPORTS / name, **options)
    assert (votes.n_votes, votes.n_items, votes.n_workers, len(votes.gold)) == counts
    assert votes.is_multilabel == name.startswith(("label-studio", "appen-checkbox"))


def test_per_image_choices_are_excluded(tmp_path):
    results = [
        {"from_name": "all", "value": {"choices": ["pets"]}},
        {"from_name": "each", "item_index": 0, "value": {"choices": ["cat"]}},
        {"from_name": "each", "item_index": 1, "value": {"choices": ["dog"]}},
    ]
    task = {"id": 1, "data": {}, "annotations": [{"completed_by": 1, "result": results}]}
    (path := tmp_path / "tasks.json").write_text(json.dumps([task]))
    assert fc.read_votes(path).classes.tolist() == ["pets"]


def test_exports_of_different_questions_are_not_pooled(tmp_path):
    for name in ("pet", "mood"):
        (tmp_path / name).write_text(f"HITId,WorkerId,Answer.{name}\n{name},a,x\n{name},b,y\n")
    with pytest.raises(ValueError, match=r"'pet' .*'mood' .*with label="):
        fc.read_votes([tmp_path / "pet", tmp_path / "mood"])


def test_empty_rows_do_not_make_task_data_a_question(tmp_path):
    (path := tmp_path / "a.csv").write_text((EXPORTS / "appen.csv").read_text() + ",,,,,,,\n" * 2)
    assert_expected_votes(fc.read_votes(path), "appen.csv")


@pytest.mark.parametrize(
    "header",
    [
        "_unit_id,_worker_id,_id,Tainted,_trust,label,label_gold",
        "Unit Id,Worker Id,Id,Tainted,Trust,label,Label Gold",
        "Id,Annotator,Annotation Id,Was Cancelled,Lead Time,label,Ground Truth",
        "ID,ANNOTATOR,AnnotationId,WasCancelled,LeadTime,label,GroundTruth",
    ],
)
def test_respelled_system_headings_still_drop_votes(write, header):
    rows = "1,a,1,false,0.5,x,\n1,b,2,false,0.7,y,\n1,c,3,true,0.9,x,\n"
    votes = fc.read_votes(write(f"{header}\n{rows}"))
    assert votes.to_frame().to_numpy().tolist() == [["1", "a", "x"], ["1", "b", "y"]]


def test_plain_table_with_unit_id_is_not_appen(write):
    votes = fc.read_votes(write("unit_id,worker_id,created_at,label\n1,a,3,x\n1,b,4,y\n"))
    assert "Appen" not in votes.source


@pytest.mark.parametrize("flag", [[[]], "false", None])
def test_only_a_true_flag_cancels_an_annotation(flag):
    result = [{"from_name": "pet", "value": {"choices": ["cat"]}}]
    annotations = [
        {"completed_by": worker, "was_cancelled": value, "result": result}
        for worker, value in enumerate([False, flag, True])
    ]
    votes = fc.Votes.from_frame([{"id": 1, "data": {"text": "Purr"}, "annotations": annotations}])
    assert votes.workers.tolist() == ["0", "1"]
