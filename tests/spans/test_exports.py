"""Round trips through each platform's export, with accents and emoji."""

import json

import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd.spans.tags import InvalidSpanError
from tests.spans.helpers import to_tuples

TEXTS = ["👩‍🚀 Zoë flew to São Paulo 🎉", "nothing 🙂 here", "🎉🎉 cafe\u0301 in Köln🍺"]
ENTITIES = [[("Zoë", "PER"), ("São Paulo", "LOC")], [], [("cafe\u0301", "ORG"), ("Köln🍺", "LOC")]]
WORKERS = ["ann", "bob"]


def build_spans(item, is_utf16=False):
    text = TEXTS[item]
    measure = (lambda prefix: len(prefix.encode("utf-16-le")) // 2) if is_utf16 else len
    starts = [measure(text[: text.index(covered)]) for covered, _ in ENTITIES[item]]
    return [
        {"start": start, "end": start + measure(covered), "label": label}
        for start, (covered, label) in zip(starts, ENTITIES[item], strict=True)
    ]


def build_values(item, is_utf16=False):
    return [
        {"start": span["start"], "end": span["end"], "text": covered, "labels": [label]}
        for span, (covered, label) in zip(build_spans(item, is_utf16), ENTITIES[item], strict=True)
    ]


def build_tasks(is_utf16=False):
    def build_annotation(item, worker):
        values = build_values(item, is_utf16)
        results = [
            {"from_name": "ner", "to_name": "t", "type": "labels", "value": v} for v in values
        ]
        return {"completed_by": worker, "result": results}

    return [
        {
            "id": item,
            "data": {"body": text},
            "annotations": [build_annotation(item, w) for w in WORKERS],
        }
        for item, text in enumerate(TEXTS)
    ]


def build_flat_tasks():
    return [
        {"id": item, "text": text, "annotator": worker, "annotation_id": f"{worker}{item}"}
        | {"lead_time": 1.5, "ner": build_values(item)}
        for item, text in enumerate(TEXTS)
        for worker in WORKERS
    ]


def build_prodigy():
    return [
        {"text": text, "_input_hash": item, "_task_hash": item, "_view_id": "ner_manual"}
        | {"spans": build_spans(item), "answer": "accept", "_annotator_id": worker}
        for item, text in enumerate(TEXTS)
        for worker in WORKERS
    ]


def build_doccano(has_relations=False):
    records = [{"id": item, "text": text, "Comments": []} for item, text in enumerate(TEXTS)]
    for item, record in enumerate(records):
        spans = [list(span.values()) for span in build_spans(item, is_utf16=True)]
        entities = [
            dict(zip(["start_offset", "end_offset", "label"], s, strict=True)) for s in spans
        ]
        record |= {"entities": entities, "relations": []} if has_relations else {"label": spans}
    return records


def build_argilla(is_flat=False):
    records = []
    for item, text in enumerate(TEXTS):
        spans = build_spans(item, is_utf16=True)
        responses = {"ner": [{"user_id": worker, "value": spans} for worker in WORKERS]}
        flat = {"text": text, "ner.responses": [spans] * 2, "ner.responses.users": WORKERS}
        nested = {"fields": {"text": text}, "metadata": {"year": 1}, "responses": responses}
        records.append({"id": str(item)} | (flat if is_flat else nested))
    return records


def write_files(directory, files):
    for name, records in files.items():
        if name.endswith(".csv"):
            frame = pd.DataFrame(records)
            frame.assign(ner=frame["ner"].map(json.dumps)).to_csv(directory / name, index=False)
        elif name.endswith(".parquet"):
            pd.DataFrame(records).to_parquet(directory / name)
        else:
            is_lines = name.endswith(".jsonl")
            text = "\n".join(map(json.dumps, records)) if is_lines else json.dumps(records)
            (directory / name).write_text(text)
    return [directory / name for name in files]


EXPORTS = {
    "label-studio": {"export.json": build_tasks()},
    "label-studio-utf16": {"export.json": build_tasks(is_utf16=True)},
    "label-studio-min": {"export.json": build_flat_tasks()},
    "label-studio-csv": {"export.csv": build_flat_tasks()},
    "prodigy": {"export.jsonl": build_prodigy()},
    "doccano": {f"{worker}.jsonl": build_doccano() for worker in WORKERS},
    "doccano-relations": {f"{worker}.jsonl": build_doccano(True) for worker in WORKERS},
    "argilla": {"records.json": build_argilla()},
    "argilla-hub": {"train.parquet": build_argilla(is_flat=True)},
}


@pytest.mark.parametrize("name", EXPORTS)
def test_export_round_trip(tmp_path, name):
    result = fc.aggregate_spans(write_files(tmp_path, EXPORTS[name]))
    table = result.span_table()
    assert to_tuples(table, ["text", "label"]) == [span for spans in ENTITIES for span in spans]
    assert table["item"].astype(int).tolist() == [0, 0, 2, 2]
    workers = result.worker_table()[["worker", "item_count", "f1"]]
    assert workers.values.tolist() == [["ann", 3, 1], ["bob", 3, 1]]

    result.write_label_studio(path := tmp_path / "predictions.json")
    for item, task in enumerate(json.loads(path.read_bytes())):
        assert task["data"]["text"] == TEXTS[item]
        assert [part["value"] for part in task["predictions"][0]["result"]] == build_values(item)


def test_label_studio_drops_cancelled_annotation_and_reads_ground_truth(tmp_path):
    tasks = build_tasks()
    tasks[1]["annotations"][0]["was_cancelled"] = True
    tasks[0]["annotations"].append({"completed_by": "lead", "result": [], "ground_truth": True})
    paths = write_files(tmp_path, {"export.json": tasks})
    result = fc.aggregate_spans(paths)
    assert result.span_table()["item"].tolist() == [2, 2]
    assert result.worker_table()["item_count"].tolist() == [2, 3, 1]
    assert len(fc.aggregate_spans(paths, gold=False).span_table()) == 4


def test_several_questions_require_label_option(tmp_path):
    tasks = build_tasks()
    for annotation in tasks[0]["annotations"]:
        annotation["result"][0]["from_name"] = "people"
    paths = write_files(tmp_path, {"export.json": tasks})
    with pytest.raises(ValueError, match=r"'ner', 'people'.*label="):
        fc.aggregate_spans(paths)
    assert fc.aggregate_spans(paths, label="people").span_table()["text"].tolist() == ["Zoë"]
    assert len(fc.aggregate_spans(paths, label="*").span_table()) == 4


def test_prodigy_drops_rejected_answers_and_reads_reviews(tmp_path):
    records = build_prodigy()
    records[2]["answer"], records[3]["answer"] = "reject", "ignore"
    versions = [{"spans": build_spans(2), "sessions": WORKERS}]
    records[4:] = [records[4] | {"spans": build_spans(2)[:1], "versions": versions}]
    result = fc.aggregate_spans(write_files(tmp_path, {"export.jsonl": records}))
    assert result.span_table()["label"].tolist() == ["PER", "LOC", "ORG"]
    assert result.worker_table()["item_count"].tolist() == [2, 2]


def test_doccano_member_has_not_seen_examples_after_last_span(tmp_path):
    empty = [record | {"label": []} for record in build_doccano()]
    files = {
        "admin.jsonl": empty,
        "ann.jsonl": build_doccano(),
        "bob.jsonl": build_doccano()[:1] + empty[1:],
    }
    table = fc.aggregate_spans(write_files(tmp_path, files)).worker_table()
    assert table[["worker", "item_count"]].values.tolist() == [["ann", 3], ["bob", 1]]


@pytest.mark.parametrize("end", [99, 2.5, None])
def test_invalid_offset_names_line(tmp_path, end):
    records = build_prodigy()
    records[4]["spans"][0]["end"] = end
    with pytest.raises(InvalidSpanError, match=r"line 5 of .*export\.jsonl"):
        fc.aggregate_spans(write_files(tmp_path, {"export.jsonl": records}))


def test_redacted_text_can_be_ignored(tmp_path):
    paths = write_files(
        tmp_path, {"export.json": [task | {"data": {"text": "-"}} for task in build_tasks()]}
    )
    with pytest.raises(InvalidSpanError, match="exceeds the item's length"):
        fc.aggregate_spans(paths)
    assert fc.aggregate_spans(paths, text=False).span_table()["start"].tolist() == [4, 16, 3, 12]


def test_malformed_span_is_reported(tmp_path):
    records = build_prodigy()
    del records[4]["spans"][0]["end"]
    with pytest.raises(InvalidSpanError, match="line 5"):
        fc.aggregate_spans(write_files(tmp_path, {"export.jsonl": records}))


def test_vote_reader_points_to_aggregate_spans(tmp_path):
    with pytest.raises(ValueError, match="aggregate_spans"):
        fc.read_votes(write_files(tmp_path, EXPORTS["label-studio"]))
