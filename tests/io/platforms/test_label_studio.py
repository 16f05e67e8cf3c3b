"""Label Studio: full and flat exports, several projects, and reviews read as gold."""

import json

import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.exports import (
    make_annotation,
    write_json,
    write_rows,
    write_table,
)

pytestmark = pytest.mark.filterwarnings("error")

VOTES = pd.DataFrame({"item": list("001122"), "worker": ["w1", "w2"] * 3, "label": list("abbbaa")})


def make_tasks(*by_task):
    return [
        {
            "id": index,
            "data": {"text": f"text {index}", "topic": "pets"},
            "annotations": list(annotations),
        }
        for index, annotations in enumerate(by_task)
    ]


def test_questions_keys_and_scales(tmp_path):
    span = {"start": 0, "end": 4, "labels": ["NAME"]}
    annotations = [
        make_annotation(worker, pet={"choices": ["cat"]}, stars={"rating": worker}, name=span)
        for worker in (1, 2)
    ]
    path = write_json(tmp_path / "a.json", make_tasks(annotations, annotations, []))
    actual = fc.read_votes(path, label="*", item=["topic", "data.text"])
    assert {name: votes.scale for name, votes in actual.items()} == {
        "pet": None,
        "stars": "ordinal",
    }
    assert actual["pet"].items.tolist() == [("pets", f"text {index}") for index in range(3)]
    assert actual["pet"].notes == {"spans in 'name' not read as votes": 4}
    assert list(fc.read_votes(path, label="pet", keep="*").item_columns.kept) == ["text", "topic"]
    assert list(fc.read_votes(path, label=["Stars"])) == ["stars"]
    assert not fc.read_votes(path, label="pet", worker=False).has_workers
    with pytest.raises(ValueError, match=r"'stars' \(4 answers\).*not votes: spans in 'name'"):
        fc.read_votes(path, label="name")


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ({"choices": ["moving"], "sequence": [{"frame": 1}]}, "regions"),
        ({"choices": ["name"], "start": 0, "end": 2}, "spans"),
        ({"ranker": {"q": ["a", "b"]}}, "rankings"),
    ],
)
def test_label_studio_excludes_regions_spans_and_rankings(value, kind, tmp_path):
    flat = [
        {
            "id": index,
            "annotator": 1,
            "annotation_id": index,
            "source": "web",
            "q": json.dumps([value]),
        }
        for index in range(3)
    ]
    full = make_tasks([make_annotation(1, q=value)])
    for path in write_json(tmp_path / "a.json", full), write_table(tmp_path / "a.csv", flat):
        with pytest.raises(ValueError, match=f"no votes.*{kind} in 'q'"):
            fc.read_votes(path)


@pytest.mark.parametrize(("key", "n_votes"), [("choices", 3), ("taxonomy", 1)])
def test_label_studio_missing_choices_are_empty_selection(key, n_votes, tmp_path):
    annotations = [make_annotation(1, q={key: ["a", "b"]}), make_annotation(2), make_annotation(3)]
    assert (
        fc.read_votes(write_json(tmp_path / "a.json", make_tasks(annotations, []))).n_votes
        == n_votes
    )


def test_label_studio_applies_latest_review(tmp_path):
    rejection, acceptance = (
        {"accepted": False, "created_at": "1"},
        {"accepted": True, "created_at": "2"},
    )
    review_states = [
        {"reviews": [rejection]},
        {"reviews": [acceptance, rejection]},
        {"reviews": [rejection], "last_action": "updated"},
    ]
    annotations = [
        make_annotation(index, q={"choices": ["a"]}) | state
        for index, state in enumerate(review_states)
    ]
    assert fc.read_votes(
        write_json(tmp_path / "a.json", make_tasks(annotations))
    ).workers.tolist() == [
        "1",
        "2",
    ]


@pytest.mark.parametrize("other_cells", [["old", "old", "new", "new"] * 2, ["hard"] + [""] * 7])
def test_unanimous_flat_export_requires_label_option(other_cells, tmp_path):
    records = [
        {
            "id": index // 2,
            "annotator": index % 2,
            "annotation_id": index,
            "label": cell,
            "pet": "ab"[index // 4],
        }
        for index, cell in enumerate(other_cells)
    ]
    with pytest.raises(ValueError, match=r"'label' .*'pet' .*label="):
        fc.read_votes(write_table(tmp_path / "a.csv", records))


def test_label_studio_matches_only_projects_by_task_data(tmp_path):
    def write_project(worker, first_id, texts):
        annotations = [make_annotation(worker, q={"choices": ["a"]})]
        tasks = [
            {"id": first_id + index, "data": {"text": t}, "annotations": annotations}
            for index, t in enumerate(texts)
        ]
        return write_json(tmp_path / f"{worker}.json", tasks)

    assert fc.read_votes(
        [write_project(1, 0, "xy"), write_project(2, 10, "yx")]
    ).items.tolist() == ["x", "y"]
    assert fc.read_votes([write_project(1, 0, "xy"), write_project(2, 0, "zw")]).n_items == 4
    assert fc.read_votes([write_project(1, 0, "x"), write_project(2, 7, "z")]).items.tolist() == [
        "0",
        "7",
    ]


def test_nested_task_data_is_not_counted_as_regions(tmp_path):
    data = {"meta": {"source": "web"}, "urls": ["a", "b"]}
    records = [
        {"id": 1, "annotator": index, "annotation_id": index, "stars": [{"rating": index}]} | data
        for index in (1, 2)
    ]
    votes = fc.read_votes(write_json(tmp_path / "a.json", records))
    assert (votes.scale, votes.classes.tolist(), votes.notes) == ("ordinal", [1, 2], {})


@pytest.mark.parametrize("is_flat", [False, True])
def test_label_studio_review_is_read_as_gold(is_flat, tmp_path):
    answers = {"2": [make_annotation(1, truth={"choices": ["b"]})], "0": []}
    answers["1"] = [make_annotation(1, truth={"choices": ["a"]}) | {"was_cancelled": True}]
    tasks = [
        {"id": 100 + index, "data": {"item": item, "label": "a"}, "annotations": annotations}
        for index, (item, annotations) in enumerate(answers.items())
    ]
    flat = [
        {"id": 100, "item": "2", "label": "a", "truth": "b", "annotator": 1, "annotation_id": 1},
        {"id": 101, "item": "0", "label": "a", "truth": "", "annotator": "", "annotation_id": ""},
    ]
    flat = [record | {"lead_time": 1} for record in flat]
    path = (
        write_table(tmp_path / "a.csv", flat) if is_flat else write_json(tmp_path / "a.json", tasks)
    )
    assert fc.Votes.from_frame(VOTES, gold=path).gold == {"2": "b"}


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize("is_multilabel", [False, True])
def test_empty_review_is_gold_only_for_multilabel_votes(is_multilabel, is_flat, tmp_path):
    votes = VOTES.assign(label=[["a", "b"]] * len(VOTES)) if is_multilabel else VOTES
    annotations = [[make_annotation(1)], [make_annotation(1, truth={"choices": ["b"]})], []]
    tasks = [
        {"id": 10 + item, "data": {"item": str(item)}, "annotations": entries}
        for item, entries in enumerate(annotations)
    ]
    header = ["id", "item", "truth", "annotator", "annotation_id", "lead_time"]
    rows = [[10, 0, "", 1, 1, 5], [11, 1, "b", 1, 2, 5], [12, 2, "", "", "", ""]]
    if is_flat:
        path = write_rows(tmp_path / "a.csv", [header, *rows])
    else:
        path = write_json(tmp_path / "a.json", tasks)
    expected = {"0": (), "1": ("b",)} if is_multilabel else {"1": "b"}
    assert fc.Votes.from_frame(votes, gold=path).gold == expected


def test_review_with_only_empty_selections_is_gold(tmp_path):
    data = {"item": "0", "votes": "a (2 of 2)", "label": '["a"]', "choices": [{"value": "a"}]}
    task = {"id": 10, "data": data, "annotations": [make_annotation(1)]}
    votes = VOTES.assign(label=[["a", "b"]] * len(VOTES))
    path = write_json(tmp_path / "a.json", [task])
    assert fc.Votes.from_frame(votes, gold=path).gold == {"0": ()}


def test_flat_export_without_answers_is_rejected(write):
    rows = "".join(f"{row // 2},{row % 2},{row},{row // 2}.jpg\n" for row in range(4))
    with pytest.raises(ValueError, match=r"no choices or ratings.*task data columns 'photo'"):
        fc.read_votes(write(f"id,annotator,annotation_id,photo\n{rows}"))
