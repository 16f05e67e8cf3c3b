"""Round trips through every platform's format, and the details of each format."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.exports import (
    SECONDS,
    WRITERS,
    to_json_lines,
    write_json,
    write_rows,
)
from tests.support.tables import to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error")

FORMATS_WITHOUT_TIMES = "prodigy", "argilla", "doccano", "sagemaker request", "google-forms"
VOTES = pd.DataFrame({"item": list("001122"), "worker": ["w1", "w2"] * 3, "label": list("abbbaa")})


def make_random_votes(seed):
    rng = np.random.default_rng(seed)
    n_items, n_workers = rng.integers(3, 12), rng.integers(3, 9)
    items, workers = np.nonzero(rng.random((n_items, n_workers)) < rng.uniform(0.6, 1))
    labels = rng.choice(["cat", "dog", "côlt"][: rng.integers(2, 4)], len(items))
    return pd.DataFrame(
        {"item": items.astype(str), "worker": (workers + 1).astype(str), "label": labels}
    )


def get_majority_labels(votes):
    return fc.aggregate(votes, "majority").labels.tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", WRITERS)
def test_random_votes_round_trip(kind, seed, tmp_path):
    expected = make_random_votes(seed)
    votes = fc.read_votes(WRITERS[kind](expected, tmp_path))
    actual = [
        [re.search(r"\d+", item)[0], worker, label] for item, worker, label in to_sorted_rows(votes)
    ]
    assert sorted(actual) == sorted(expected.to_numpy().tolist())
    if kind.startswith(FORMATS_WITHOUT_TIMES):
        assert votes.worker_seconds is None
    else:
        assert votes.worker_seconds == pytest.approx(SECONDS)


@pytest.mark.parametrize("kind", sorted(WRITERS.keys() - {"sagemaker"}))
def test_keep_adds_task_text_with_all_questions(kind, tmp_path):
    results = fc.aggregate(WRITERS[kind](VOTES, tmp_path), "majority", label="*", keep=["text"])
    assert len(results) == 1
    texts = results.item_table()["text"]
    assert [re.search(r"text \d", text)[0] for text in texts] == ["text 0", "text 1", "text 2"]


def test_free_text_is_excluded_unless_selected(tmp_path):
    header = ["HITId", "WorkerId", "Answer.pet", "Answer.why"]
    path = write_rows(
        tmp_path / "a.csv",
        [header, *([index // 2, index % 2, "cat", f"as {index}"] for index in range(30))],
    )
    assert fc.read_votes(path).notes == {"texts in 'why' not read as votes": 30}
    assert len(fc.read_votes(path, label="why").classes) == 30


def test_export_concatenates_with_plain_table(tmp_path):
    VOTES.assign(worker=["w3", "w4"] * 3).to_csv(table_path := tmp_path / "more.csv", index=False)
    assert fc.read_votes([WRITERS["mturk"](VOTES, tmp_path), table_path]).n_workers == 4


def read_prodigy(tmp_path, lines, **options):
    defaults = {"_input_hash": 1, "answer": "accept", "_session_id": "ann"}
    (path := tmp_path / "a.jsonl").write_text(to_json_lines(defaults | line for line in lines))
    return fc.read_votes(path, **options)


def make_choice(task, **options):
    option_records = [{"id": name, "text": text} for name, text in options.items()]
    return {"_task_hash": task, "options": option_records, "accept": [min(options)]}


def test_prodigy_distinguishes_tasks_by_options(tmp_path):
    assert (
        read_prodigy(tmp_path, [make_choice(1, A="p", B="q"), make_choice(2, A="r", B="s")]).n_items
        == 2
    )
    shuffled = [make_choice(1, A="p", B="q"), make_choice(2, B="q", A="p") | {"_session_id": "bob"}]
    assert read_prodigy(tmp_path, shuffled).n_items == 1
    two_questions = [make_choice(1, cat="", dog=""), make_choice(2, big="", small="")]
    with pytest.raises(ValueError, match=r"'big/small'.*'cat/dog'.*item='_task_hash'"):
        read_prodigy(tmp_path, two_questions)
    assert read_prodigy(tmp_path, two_questions, label="cat/dog").classes.tolist() == ["cat"]
    assert read_prodigy(tmp_path, two_questions, item="_task_hash").n_items == 2


def test_prodigy_ignores_spans_only_in_classification(tmp_path):
    line = {"label": "RUDE", "spans": [{"start": 0, "end": 1}]}
    assert read_prodigy(tmp_path, [line | {"_view_id": "classification"}] * 2).n_votes == 1
    with pytest.raises(ValueError, match="only spans"):
        read_prodigy(tmp_path, [line | {"_view_id": "ner"}] * 2)


@pytest.mark.parametrize("n_originals", [0, 1])
def test_prodigy_review_yields_gold_and_original_votes(n_originals, tmp_path):
    original = {"label": "RUDE", "answer": "reject"}
    versions = [original | {"sessions": ["ann", "bob"]}]
    review = {"label": "RUDE", "_session_id": "lead", "versions": versions}
    votes = read_prodigy(tmp_path, [original] * n_originals + [review] * 2, repeats="keep")
    assert to_sorted_rows(votes) == [["1", "ann", "reject"], ["1", "bob", "reject"]]
    assert (votes.gold, votes.gold_authors) == ({"1": "accept"}, [])


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (['{"cat": true}', '{"cat": true, "dog": true}', '{"dog": true}'], ["cat", "dog"]),
        (["cat", "cat,dog", "dog"], ["cat", "dog"]),
        (["Yes", "Yes, mostly", "1,000"], ["1,000", "Yes", "Yes, mostly"]),
    ],
)
def test_toloka_parses_checkboxes_and_arrays(cells, classes, tmp_path):
    header = ["INPUT:url", "OUTPUT:pet", "ASSIGNMENT:worker_id"]
    path = write_rows(
        tmp_path / "a.tsv", [header, *(["x", cell, index] for index, cell in enumerate(cells))]
    )
    assert fc.read_votes(path).classes.tolist() == classes


def write_batch(tmp_path, names, *rows):
    return write_rows(tmp_path / "batch.csv", [["HITId", "WorkerId", *names], *rows])


def test_mturk_excludes_drawings_and_image_sizes(tmp_path):
    names = ["Answer.result.boundingBoxes", "Answer.result.inputImageProperties.height"]
    with pytest.raises(ValueError, match="only regions in 'result'"):
        fc.read_votes(
            write_batch(tmp_path, names, [1, "a", '[{"left": 1}]', 480], [1, "b", "[]", 480])
        )


def read_zooniverse(*annotations, **options):
    frame = pd.DataFrame({"annotations": [json.dumps([{"task": "T0"} | a]) for a in annotations]})
    ids = dict.fromkeys(["classification_id", "user_name", "workflow_version"], frame.index)
    return fc.Votes.from_frame(frame.assign(subject_ids=1, workflow_id=7, **ids), **options)


def test_zooniverse_dropdowns_of_both_front_ends():
    selection = {"select_label": "Colour", "option": True, "value": "a1", "label": "red"}
    votes = read_zooniverse({"value": [selection]}, {"value": selection})
    assert (votes.n_votes, votes.classes.tolist(), votes.wording) == (2, ["red"], "Colour")


def test_zooniverse_drops_answers_without_text():
    with_wording = (
        {"task_label": "Cat?", "value": value} for value in ("Yes", "unknown answer label")
    )
    votes = read_zooniverse(*with_wording, {"value": 0})
    assert votes.classes.tolist() == ["Yes"]
    assert votes.notes["answers dropped, since the export lacks their text"] == 2


def test_zooniverse_separates_versions_by_wording():
    answers = [{"task_label": text, "value": "Yes"} for text in ("A cat?", "**a cat**", "A dog?")]
    for label in None, "T0":
        with pytest.raises(ValueError, match=r"""'7/T0@2' \("A dog\?", 1 answer\)"""):
            read_zooniverse(*answers, label=label)
    assert [read_zooniverse(*answers, label=f"7/T0@{v}").n_votes for v in (0, "any")] == [2, 3]


def test_argilla_reads_only_submitted_responses(tmp_path):
    def make_responses(name, values):
        statuses = ["submitted", "submitted", "draft"]
        parts = {"": values, ".users": list("abc"), ".status": statuses}
        return {f"{name}.responses{part}": cells for part, cells in parts.items()}

    record = make_responses("stars", [1, 2, 5]) | make_responses(
        "order", [["x", "y"], ["y", "x"], None]
    )
    record |= make_responses("names", [[{"start": 0, "end": 1}], [], []])
    path = write_json(tmp_path / "a.json", [{"id": 1} | record, {"id": 2} | dict.fromkeys(record)])
    votes = fc.read_votes(path)
    assert (votes.classes.tolist(), votes.scale, votes.n_items) == ([1, 2], "ordinal", 2)
    assert votes.notes == {
        "draft answers dropped": 1,
        "rankings in 'order' not read as votes": 2,
        "spans in 'names' not read as votes": 1,
    }
    write_json(path, [record | {"stars.responses": [1]}])
    with pytest.raises(ValueError, match="'stars' differ in length in record 1"):
        fc.read_votes(path)


def test_argilla_reads_wordings_and_types_from_settings(tmp_path):
    responses = {name: [{"value": "yes", "user_id": "a"}] for name in ("pet", "why")}
    write_json(tmp_path / "records.json", [{"id": 1, "fields": {}, "responses": responses}])
    question_types = {"pet": "label_selection", "why": "text"}
    questions = [
        {"name": index, "title": f"{index}?", "settings": {"type": label}}
        for index, label in question_types.items()
    ]
    write_json(tmp_path / ".argilla" / "settings.json", {"questions": questions})
    assert fc.read_votes(tmp_path).wording == "pet?"


def test_sagemaker_prefixes_items_with_job_name(tmp_path):
    jobs = [WRITERS["sagemaker"](VOTES, tmp_path).rename(tmp_path / name) for name in "ab"]
    assert fc.read_votes(jobs).items.tolist() == [
        f"{job}/{index}" for job in "ab" for index in range(3)
    ]


def test_malformed_record_error_names_file(tmp_path):
    job = WRITERS["sagemaker"](VOTES, tmp_path)
    write_json(next(job.rglob("2/*.json")), {"answers": [{"answerContent": {}}]})
    with pytest.raises(ValueError, match=r"record 1 of .*2.2026.* \(missing key 'workerId'\)"):
        fc.read_votes(job)


def test_mturk_merges_separately_named_radio_buttons(tmp_path):
    path = write_batch(
        tmp_path, ["Answer.cat.cat", "Answer.dog.on"], [1, "a", True, False], [2, "a", False, True]
    )
    for options in {}, {"class_columns": "Answer.*"}:
        assert get_majority_labels(fc.read_votes(path, **options)) == ["cat", "dog"]
    assert get_majority_labels(fc.read_votes(path, label="cat")) == [True, False]


def test_mturk_with_several_items_in_a_hit(tmp_path):
    names = ["WorkTimeInSeconds", "Input.url1", "Input.url2", "Answer.pet1", "Answer.pet2"]
    path = write_batch(
        tmp_path, names, [1, "a", 10, "p", "q", "cat", "dog"], [2, "a", 2, "r", "", "cat", ""]
    )
    with pytest.raises(ValueError, match=r"item='Input.url\*', label='pet\*'\s+3 votes"):
        fc.read_votes(path)
    votes = fc.read_votes(path, item="Input.url*", label="Answer.pet*")
    assert to_sorted_rows(votes) == [["p", "a", "cat"], ["q", "a", "dog"], ["r", "a", "cat"]]

    names = [f"Answer.{item}" for item in "pqr"]
    path = write_batch(tmp_path, names, [1, "a", "cat", "dog", ""], [2, "a", "", "", "cat"])
    with pytest.raises(ValueError, match=r"item_columns='Answer.\*'\s+3 votes"):
        fc.read_votes(path)
    assert to_sorted_rows(fc.read_votes(path, item_columns="Answer.*")) == to_sorted_rows(votes)


def test_plain_multilabel_files_keep_empty_selections(tmp_path):
    records = [
        {"id": index, "text": "t", "label": options}
        for index, options in enumerate([["a", "b"], []])
    ]
    paths = [write_json(tmp_path / name, records) for name in ("ann.json", "bob.json")]
    assert fc.read_votes(paths, item="id", worker_per_file=True).n_votes == 4


@pytest.mark.parametrize("path_template", ["{}.json", "{}/answers.json"])
def test_sagemaker_reads_item_ids_from_renamed_files(path_template, tmp_path):
    answers = [{"workerId": name, "answerContent": {"pet": {"label": "cat"}}} for name in "ab"]
    for item in "pq":
        write_json(tmp_path / "copy" / path_template.format(item), {"answers": answers})
    assert fc.read_votes(tmp_path / "copy").items.tolist() == ["p", "q"]


def test_sagemaker_merges_separately_named_radio_buttons(tmp_path):
    for item, selected in enumerate(["red", "green"]):
        content = {name: {"on": name == selected} for name in ("red", "green", "blue")}
        answers = [{"workerId": worker, "answerContent": content} for worker in "ab"]
        write_json(tmp_path / str(item) / "answers.json", {"answers": answers})
    assert get_majority_labels(fc.read_votes(tmp_path)) == ["red", "green"]


def test_sagemaker_rejects_request_with_answers_in_s3(tmp_path):
    path = WRITERS["sagemaker request"](VOTES, tmp_path)
    records = json.loads(path.read_text())
    records[1]["annotations"][0]["annotationData"] = {"s3Uri": "s3://bucket/answer.json"}
    with pytest.raises(ValueError, match=r"stored in S3.*worker-response"):
        fc.read_votes(write_json(path, records))


@pytest.mark.parametrize(
    ("ids", "expected"), [("pqr", "pqr"), ("ppq", "xyz"), (["p", None, "q"], "xyz")]
)
def test_argilla_uses_server_id_if_metadata_overwrote_id(ids, expected, tmp_path):
    responses = {"pet.responses": ["cat"], "pet.responses.users": ["ann"]}
    records = [
        {"id": record_id, "_server_id": server_id} | responses
        for record_id, server_id in zip(ids, "xyz", strict=True)
    ]
    assert fc.read_votes(write_json(tmp_path / "a.json", records)).items.tolist() == list(expected)
