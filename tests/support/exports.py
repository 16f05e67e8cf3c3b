"""Votes written as each platform would export them, for tests and benchmarks.

A writer takes a frame of `item`, `worker` and `label`, all text, and a directory. It returns the
path to read. Items are integers from 0, and each has the text "text ITEM".
"""

import csv
import json
import zipfile
from functools import partial
from itertools import groupby
from operator import itemgetter

import pandas as pd

to_compact_json = partial(json.dumps, separators=(",", ":"))  # As platforms write JSON in a cell.

SECONDS = 30
STARTED, ENDED = "2026-01-01T10:00:00.000", "2026-01-01T10:00:30.000"
PERSONAL = {"IPAddress": "192.0.2.7", "RecipientLastName": "Doe", "RecipientEmail": "d@example.org"}


def to_rows(votes):
    return list(zip(*(votes[name].tolist() for name in ("item", "worker", "label")), strict=True))


def group_by_item(votes):
    groups = groupby(sorted(to_rows(votes)), itemgetter(0))
    return [(item, [(worker, label) for _, worker, label in group]) for item, group in groups]


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), "utf-8")
    return path


def to_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_rows(path, table):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(table)
    return path


def write_table(path, records):
    return write_rows(path, [list(records[0]), *map(dict.values, records)])


def write_mturk(votes, directory):
    header = ["HITId", "WorkerId", "AssignmentStatus", "WorkTimeInSeconds", "Input.text"]
    table = [
        [
            item,
            worker,
            "Approved",
            SECONDS,
            f"text {item}",
            to_compact_json([{"pet": {label: True, "other": False}}]),
        ]
        for item, worker, label in to_rows(votes)
    ]
    return write_rows(
        directory / "batch.csv", [[*header, "Answer.taskAnswers", "Approve", "Reject"], *table]
    )


def make_annotation(worker, **values):
    results = [{"from_name": name, "to_name": "text", "value": v} for name, v in values.items()]
    return {"completed_by": worker, "result": results, "lead_time": SECONDS}


def write_label_studio(votes, directory):
    tasks = [
        {
            "id": item,
            "data": {"text": f"text {item}"},
            "annotations": [
                make_annotation(worker, pet={"choices": [label]}) for worker, label in answers
            ],
        }
        for item, answers in group_by_item(votes)
    ]
    return write_json(directory / "project.json", tasks)


def write_label_studio_storage(votes, directory):
    for index, (item, worker, label) in enumerate(to_rows(votes)):
        task = {"id": item, "data": {"text": f"text {item}"}}
        write_json(
            directory / "target" / str(index),
            make_annotation(worker, pet={"choices": [label]}) | {"task": task},
        )
    return directory / "target"


def write_label_studio_csv(votes, directory):
    header = ["annotation_id", "annotator", "id", "lead_time", "pet", "text"]
    table = [
        [index, worker, item, SECONDS, label, f"text {item}"]
        for index, (item, worker, label) in enumerate(to_rows(votes))
    ]
    return write_rows(directory / "project.csv", [header, *table])


def write_toloka(votes, directory):
    system_fields = [
        f"ASSIGNMENT:{name}" for name in ("worker_id", "assignment_id", "started", "submitted")
    ]
    table = [
        [f"text {item}", label, worker, index, STARTED, ENDED]
        for index, (item, worker, label) in enumerate(to_rows(votes))
    ]
    return write_rows(
        directory / "assignments.tsv", [["INPUT:text", "OUTPUT:pet", *system_fields], *table]
    )


def write_prodigy(votes, directory):
    options = [{"id": label, "text": label} for label in sorted(set(votes["label"]))]
    lines = (
        {
            "text": f"text {item}",
            "_input_hash": int(item),
            "_task_hash": -int(item),
            "options": options,
        }
        | {"accept": [label], "answer": "accept", "_annotator_id": worker}
        for item, worker, label in to_rows(votes)
    )
    (path := directory / "pets.jsonl").write_text(to_json_lines(lines))
    return path


def write_zooniverse(votes, directory):
    records = [
        {
            "classification_id": index,
            "user_name": worker,
            "workflow_id": 7,
            "metadata": to_compact_json(
                {"session": index, "started_at": STARTED, "finished_at": ENDED}
            ),
            "annotations": to_compact_json(
                [{"task": "T0", "task_label": "Which pet?", "value": label}]
            ),
            "subject_data": to_compact_json({item: {"retired": None, "text": f"text {item}"}}),
            "subject_ids": item,
        }
        for index, (item, worker, label) in enumerate(to_rows(votes))
    ]
    return write_table(directory / "classifications.csv", records)


def write_appen(votes, directory):
    header = ["_unit_id", "_worker_id", "_started_at", "_created_at", "pet", "text"]
    minutes = pd.date_range("2026-01-01", periods=len(votes), freq="min").strftime("%m/%d/%Y %H:%M")
    table = [
        [item, worker, f"{minute}:00", f"{minute}:{SECONDS}", label, f"text {item}"]
        for minute, (item, worker, label) in zip(minutes, to_rows(votes), strict=True)
    ]
    return write_rows(directory / "full.csv", [header, *table])


def write_argilla(votes, directory):
    records = [
        {
            "id": item,
            "fields": {"text": f"text {item}"},
            "suggestions": {"pet": {"value": "guess"}},
            "responses": {
                "pet": [{"value": label, "user_id": worker} for worker, label in answers]
            },
        }
        for item, answers in group_by_item(votes)
    ]
    return write_json(directory / "records.json", records)


def write_argilla_flat(votes, directory, suffix=".json"):
    records = [
        {
            "id": item,
            "text": f"text {item}",
            "pet.responses": [label for _, label in answers],
            "pet.responses.users": [worker for worker, _ in answers],
            "pet.responses.status": ["submitted"] * len(answers),
            "pet.suggestion": "guess",
        }
        for item, answers in group_by_item(votes)
    ]
    path = directory / f"flat{suffix}"
    if suffix == ".json":
        return write_json(path, records)
    getattr(pd.DataFrame(records), f"to_{suffix[1:]}")(path, index=False)
    return path


def write_doccano(votes, directory, as_csv=False):
    table = votes.pivot(index="item", columns="worker", values="label").fillna("")
    with zipfile.ZipFile(path := directory / "members.zip", "w") as archive:
        for worker in table:
            records = [
                {
                    "id": int(item),
                    "text": f"text {item}",
                    "label": [label] if label else [],
                    "Comments": [],
                }
                for item, label in table[worker].items()
            ]
            if as_csv:
                frame = pd.DataFrame(records).assign(label=table[worker].tolist(), Comments="")
                archive.writestr(f"{worker}.csv", frame.to_csv(index=False))
            else:
                archive.writestr(f"{worker}.jsonl", to_json_lines(records))
    return path


def write_sagemaker(votes, directory):
    job = directory / "job"
    for item, answers in group_by_item(votes):
        records = [
            {
                "workerId": worker,
                "timeSpentInSeconds": SECONDS,
                "answerContent": {"pet": {"label": label}},
            }
            for worker, label in answers
        ]
        object_directory = job / "annotations" / "worker-response" / "iteration-1" / item
        write_json(object_directory / "2026-01-01_10-00-00.json", {"answers": records})
    write_json(job / "annotation-tool" / "data.json", {"labels": [{"label": "cat"}]})
    return job


def write_sagemaker_request(votes, directory):
    records = [
        {
            "datasetObjectId": item,
            "dataObject": {"text": f"text {item}"},
            "annotations": [
                {
                    "workerId": worker,
                    "annotationData": {"content": json.dumps({"pet": {"label": label}})},
                }
                for worker, label in answers
            ],
        }
        for item, answers in group_by_item(votes)
    ]
    return write_json(directory / "request.json", records)


def write_qualtrics_responses(path, questions, responses):
    """Write `questions` (export tag, wording, import id) and `responses` (dicts by export tag)."""
    system_fields = ["StartDate", "Status", "Duration (in seconds)", "ResponseId", *PERSONAL]
    columns = [(name, name, name.lower()) for name in system_fields] + questions
    header = [[name for name, _, _ in columns], [wording for _, wording, _ in columns]]
    header += [
        [
            json.dumps(import_id if isinstance(import_id, dict) else {"ImportId": import_id})
            for _, _, import_id in columns
        ]
    ]
    defaults = {"StartDate": STARTED, "Status": "IP Address", **PERSONAL}
    records = (defaults | {"ResponseId": f"R_{index}"} | row for index, row in enumerate(responses))
    return write_rows(path, header + [[row.get(name, "") for name in header[0]] for row in records])


def write_qualtrics(votes, directory):
    items = sorted(set(votes["item"]))
    questions = [(f"Q{item}", f"Which pet is in text {item}?", f"QID{item}") for item in items]
    responses = {}
    for item, worker, label in to_rows(votes):
        row = responses.setdefault(worker, {"ResponseId": worker, "Duration (in seconds)": 0})
        row[f"Q{item}"] = label
        row["Duration (in seconds)"] += SECONDS
    return write_qualtrics_responses(directory / "survey.csv", questions, responses.values())


def write_google_forms(votes, directory):
    table = votes.pivot(index="worker", columns="item", values="label").fillna("")
    header = ["Timestamp", *(f"Which pet is it? [text {item}]" for item in table)]
    return write_rows(
        directory / "form.csv", [header, *([STARTED, *row] for row in table.to_numpy())]
    )


WRITERS = {
    "mturk": write_mturk,
    "label-studio": write_label_studio,
    "label-studio storage": write_label_studio_storage,
    "label-studio csv": write_label_studio_csv,
    "toloka": write_toloka,
    "prodigy": write_prodigy,
    "zooniverse": write_zooniverse,
    "appen": write_appen,
    "argilla": write_argilla,
    "argilla flat": write_argilla_flat,
    "argilla parquet": partial(write_argilla_flat, suffix=".parquet"),
    "argilla csv": partial(write_argilla_flat, suffix=".csv"),
    "doccano": write_doccano,
    "doccano csv": partial(write_doccano, as_csv=True),
    "sagemaker": write_sagemaker,
    "sagemaker request": write_sagemaker_request,
    "qualtrics": write_qualtrics,
    "google-forms": write_google_forms,
}
