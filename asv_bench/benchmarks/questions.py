"""Reading ten questions in one call, compared with one question and with ten calls."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import fastcrowd as fc

QUESTIONS = [f"q{number}" for number in range(10)]
FILES = ["questions.csv", "questions.json"]


def write_questions(n_items=4_000, votes_per_item=5):
    """Write the same answers as a table and as a Label Studio export."""
    rng = np.random.default_rng(0)
    labels = rng.choice(["bad", "fair", "good"], (n_items, votes_per_item, len(QUESTIONS))).tolist()
    rows, tasks = [], []
    for item, answers in enumerate(labels):
        text, annotations = f"The text of review {item}", []
        for index, answer in enumerate(answers):
            worker, labels_by_question = (
                (item + index) % 50,
                dict(zip(QUESTIONS, answer, strict=True)),
            )
            rows.append({"item": item, "worker": worker, "text": text, **labels_by_question})
            result = [
                {"from_name": name, "type": "choices", "value": {"choices": [label]}}
                for name, label in labels_by_question.items()
            ]
            annotations.append({"completed_by": worker, "result": result})
        tasks.append({"id": item, "data": {"text": text}, "annotations": annotations})
    pd.DataFrame(rows).to_csv(FILES[0], index=False)
    Path(FILES[1]).write_text(json.dumps(tasks))


class TenQuestions:
    params = (FILES,)
    param_names = ("file",)

    def setup_cache(self):
        write_questions()

    def setup(self, path):
        self.time_one_question(path)

    def time_one_question(self, path):
        fc.read_votes(path, label=QUESTIONS[0], keep="text")

    def time_all_questions(self, path):
        fc.read_votes(path, label=QUESTIONS, keep="text")

    def time_separate_reads(self, path):
        for question in QUESTIONS:
            fc.read_votes(path, label=question, keep="text")
