"""Metrics, tags, the report and the command."""

import json
from dataclasses import astuple
from itertools import permutations

import pandas as pd
import pytest
from click.testing import CliRunner

import fastcrowd as fc
from fastcrowd.cli import main
from fastcrowd.simulation import simulate_spans
from tests.spans.helpers import build_frame, to_tuples


def test_evaluation_matches_hand_computation():
    rows = [(0, "x", 0, 2, "a"), (0, "x", 3, 6, "a"), (0, "x", 7, 8, "b"), (1, "x", 0, 1, "a")]
    rows += [(2, "x", 0, 1, "a"), (3, "x", 0, 1, "a")]
    truth = [(0, None, 0, 2, "a"), (0, None, 5, 7, "a"), (0, None, 7, 8, "a"), (1, None)]
    gold = build_frame([(2, None, 0, 1, "a")])
    result = fc.aggregate_spans(build_frame(rows), gold=gold)
    evaluation = fc.evaluate(result, pd.concat([build_frame(truth), gold]))
    assert astuple(evaluation) == pytest.approx((1 / 4, 1 / 3, 2 / 7, 2 / 4, 2 / 3, 4 / 7, 2))
    with pytest.raises(ValueError, match="was gold"):
        fc.evaluate(result, gold)


def test_agreement_matches_loop_over_worker_pairs():
    spans, _ = simulate_spans(30, 6, 3, error_rate=0.3)
    spans = spans.sample(frac=0.8, random_state=0)
    exact, overlapping = [], []
    for _, item_spans in spans.groupby("item"):
        annotations = [to_tuples(group) for _, group in item_spans.groupby("worker")]
        for first, second in permutations(annotations, 2):
            exact += [span in second for span in first]
            overlapping += [
                any(a[3] == b[3] and a[1] < b[2] and b[1] < a[2] for b in second) for a in first
            ]
    agreement = fc.agreement(fc.aggregate_spans(spans))
    assert agreement.f1 == pytest.approx(sum(exact) / len(exact))
    assert agreement.overlap_f1 == pytest.approx(sum(overlapping) / len(exact))


def test_worker_table_has_rates_and_flags():
    rows = [(item, worker, 0, 2, "a") for item in range(40) for worker in ("a", "b", "c", "noisy")]
    rows += [(item, "noisy", 3 + n, 4 + n, "a") for item in range(40) for n in range(7)]
    rows += [(item, worker) for item in range(40) for worker in ("empty", "sparse")]
    rows += [(item, "sparse", 0, 2, "a") for item in range(4)]
    table = fc.aggregate_spans(build_frame(rows)).worker_table().set_index("worker")
    assert table["flag"].tolist() == ["", "", "", "marks nothing", "low precision", "low recall"]
    assert table.loc["noisy"].tolist()[:4] == pytest.approx([40, 1 / 8, 1, 2 / 9])
    assert table.loc["sparse"].tolist()[:4] == pytest.approx([40, 1, 0.1, 2 / 11])


def test_tags_end_at_length_or_last_span():
    frame = build_frame([(0, "x", 1, 2, "a"), (1, "x", 0, 1, "a"), (2, "x")])
    tags = fc.aggregate_spans(frame, {1: 3}).tag_table()["bio_tags"].tolist()
    assert tags == [["O", "B-a"], ["B-a", "O", "O"], []]


def test_outputs_reject_what_they_cannot_represent(tmp_path):
    result = fc.aggregate_spans(build_frame([(0, "x", 0, 3, "a"), (0, "x", 1, 2, "b")]))
    with pytest.raises(ValueError, match="overlap at offset 1 of item 0"):
        result.tag_table()
    with pytest.raises(ValueError, match="item 0 has none"):
        result.write_label_studio(tmp_path / "tasks.json")


def test_predictions_convert_tokens_to_characters_and_protect_answers(tmp_path):
    frame = build_frame([(0, "x", 1, 3, "LOC")]).assign(tokens=[["in", "São", "Paulo"]])
    result, path = fc.aggregate_spans(frame), tmp_path / "tasks.json"
    result.write_label_studio(path)
    result.write_label_studio(path, from_name="ner")
    (task,) = json.loads(path.read_bytes())
    (prediction,) = task["predictions"][0]["result"]
    assert prediction["from_name"] == "ner"
    assert prediction["value"] == {"start": 3, "end": 12, "text": "São Paulo", "labels": ["LOC"]}
    path.write_text(json.dumps([task | {"annotations": [{"result": []}]}]))
    with pytest.raises(FileExistsError):
        result.write_label_studio(path)


def test_report_highlights_each_workers_spans_and_escapes_text(tmp_path):
    rows = [("<i>", "<u>", 0, 8, "<s>"), ("<i>", "y", 0, 8, "<s>"), ("<i>", "z", 9, 12, "<s>")]
    frame = build_frame(rows).assign(text="<script> and more")
    fc.report(fc.aggregate_spans(frame), path := tmp_path / "page.html", truth=frame[:1])
    page = path.read_text("utf-8")
    assert page.count("<mark>&lt;script&gt;<small>&lt;s&gt;</small></mark> and more") == 3
    assert "&lt;script&gt; <mark>and<small>" in page
    assert "F1 against the truth" in page
    assert not any(tag in page for tag in ("<script>", "<i>", "<u>", "<s>"))


@pytest.mark.parametrize("error_rate", [0, 0.2])
def test_report_without_text(tmp_path, error_rate):
    spans, _ = simulate_spans(5, error_rate=error_rate)
    fc.report(fc.aggregate_spans(spans), path := tmp_path / "page.html")
    assert ("<mark>" in path.read_text("utf-8")) == bool(error_rate)


def test_command_writes_and_replaces_every_output(write, tmp_path):
    source = write("item,worker,start,end,label,text\nd,x,0,4,F,=1+1 ok\nd,y,0,4,F,=1+1 ok\n")
    names = {"-o": "spans.csv", "--workers": "workers.csv", "--tags": "tags.jsonl"}
    names |= {"--predictions": "tasks.json", "--report": "page.html"}
    arguments = [part for flag, name in names.items() for part in (flag, str(tmp_path / name))]
    for _ in range(2):
        run = CliRunner().invoke(main, ["spans", str(source), *arguments])
        assert run.exit_code == 0, run.output
    assert pd.read_csv(tmp_path / "spans.csv")["text"].tolist() == ["'=1+1"]
    assert json.loads((tmp_path / "tags.jsonl").read_bytes())["bio_tags"][3:5] == ["I-F", "O"]
    assert pd.read_csv(tmp_path / "workers.csv")["f1"].tolist() == [1, 1]


@pytest.mark.parametrize(
    "columns", ["item,start,end,label", "item,worker,start,end,label,confidence"]
)
def test_command_never_replaces_annotations(write, columns):
    source = write("item,worker,start,end\nd,x,0,4\n")
    other = write(
        content := f"{columns}\n{','.join('1' for _ in columns.split(','))}\n", "other.csv"
    )
    run = CliRunner().invoke(main, ["spans", str(source), "-o", str(other)])
    assert run.exit_code == 1
    assert other.read_text() == content
