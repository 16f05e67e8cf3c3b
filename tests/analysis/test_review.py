"""The review sheet, its file formats, and reading a filled sheet as gold."""

import csv
import json
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastcrowd as fc
from fastcrowd.cli import main
from tests.support.data import ROOT
from tests.support.panels import build_panel

openpyxl = pytest.importorskip("openpyxl")

FORMATS = ["csv", "tsv", "xlsx", "json"]
SPECIAL_TEXT = [
    "=1+1",
    "007",
    "-x",
    "@a",
    'a "b", c',
    "猫\nline",
    "1-2",
    "1e5",
    "_x0041_",
    "a\x01b",
]


def fill_sheet(path, answers):
    """Fill in the first rows as a spreadsheet or Label Studio would, and return the path."""
    if path.suffix == ".xlsx":
        workbook = openpyxl.load_workbook(path)
        for row, answer in enumerate(answers, 2):
            cell = workbook.active.cell(row, workbook.active.max_column, answer)
            cell.data_type = "s" if isinstance(answer, str) else cell.data_type
        workbook.save(path)
    elif path.suffix == ".json":
        tasks = json.loads(path.read_text("utf-8"))
        for number, task in enumerate(tasks):
            choices = [str(answer) for answer in answers[number : number + 1]]
            result = [{"from_name": "truth", "type": "choices", "value": {"choices": choices}}]
            task |= {"id": number + 1, "annotations": [{"completed_by": 1, "result": result}]}
            task["annotations"] *= len(choices)
        path.write_text(json.dumps(tasks), "utf-8")
    else:
        delimiter = "\t" if path.suffix == ".tsv" else ","
        with path.open(encoding="utf-8", newline="") as stream:
            rows = list(csv.reader(stream, delimiter=delimiter))
        for row, answer in zip(rows[1:], answers, strict=False):
            row[-1] = answer
        with path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream, delimiter=delimiter).writerows(rows)
    return path


def repeat_for_two_workers(**columns):
    rows = pd.DataFrame(columns)
    return pd.concat([rows.assign(worker=name) for name in "ab"], ignore_index=True)


@pytest.mark.parametrize("method", ["auto", "majority", "kos"])
@pytest.mark.filterwarnings("ignore:KOS is made for")
def test_first_tenth_has_higher_error_rate(method):
    votes, truth = fc.simulate(3000, 40, 5)
    result = fc.aggregate(votes, method)
    sheet = fc.review(result)
    assert len(sheet) == 300
    is_wrong = result.labels != truth
    assert is_wrong[sheet["item"]].mean() > 3 * is_wrong.mean()


def test_row_has_item_votes_and_label():
    votes = build_panel({"a": "xxx", "b": "xyx", "c": ["x", "y", "x", None]}, gold={0: "x"})
    sheet = fc.review(fc.aggregate(votes, "majority"))
    assert sheet.columns.tolist() == ["item", "votes", "label", "confidence", "truth"]
    assert sheet["item"].tolist() == [3, 1, 2]
    assert sheet["votes"].tolist() == ["no vote", "y (2), x (1)", "x (3)"]
    assert sheet["truth"].isna().all()


def test_multi_label_votes_are_counted_by_option():
    votes = fc.Votes([1, 1, 2, 2], list("abab"), [("red", "round"), ("round",), (), ()])
    assert fc.review(fc.aggregate(votes)).set_index("item")["votes"].to_dict() == {
        1: "round (2 of 2), red (1 of 2)",
        2: "nothing (2 of 2)",
    }


@pytest.mark.parametrize(
    ("options", "n_rows"),
    [
        ({}, 50),
        ({"size": 7}, 7),
        ({"size": 0.07}, 21),
        ({"size": 999}, 300),
        ({"random": True}, 100),
    ],
)
def test_sheet_size(options, n_rows):
    assert fc.review(fc.aggregate(fc.simulate(300, 9).votes), **options)["item"].nunique() == n_rows


@pytest.mark.parametrize("suffix", FORMATS)
def test_answers_round_trip(suffix, tmp_path):
    rows = repeat_for_two_workers(
        item=SPECIAL_TEXT, label=SPECIAL_TEXT[::-1], expert="Dr X", truth="old"
    )
    options = {"label": "label", "keep": ["expert", "truth"], "gold": False, "fold_labels": False}
    result = fc.aggregate(rows, **options)
    sheet = fc.review(result, path := tmp_path / f"sheet.{suffix}")
    answers = SPECIAL_TEXT[:8]
    refitted = fc.aggregate(result.votes, gold=fill_sheet(path, answers))
    actual = dict(
        zip(refitted.items[refitted.is_gold], refitted.labels[refitted.is_gold], strict=True)
    )
    assert actual == dict(zip(sheet["item"], answers, strict=False))


@pytest.mark.parametrize("suffix", FORMATS)
def test_answers_match_question_and_key(suffix, tmp_path):
    rows = repeat_for_two_workers(
        doc=["d", "d", "e"], line=[1, 2, 1], tone=list("xyx"), good=[0, 1, 1]
    )
    options = {"item": ["doc", "line"], "label": ["tone", "good"]}
    sheet = fc.review(fc.aggregate(rows, **options), path := tmp_path / f"sheet.{suffix}")
    answers = ["y", "x", "y", 1, 0]
    refitted = fc.aggregate(rows, gold=fill_sheet(path, answers), **options)
    table = refitted.item_table().set_index(["doc", "line"])
    assert sum(part.is_gold.sum() for part in refitted.values()) == len(answers)
    for row, answer in zip(sheet.itertuples(), answers, strict=False):
        assert table.loc[(row.doc, row.line), row.question] == answer


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_multilabel_answers_parse_with_any_separator(suffix, tmp_path):
    rows = repeat_for_two_workers(item=range(6), label=[("red", "round"), ("red",), ()] * 2)
    sheet = fc.review(fc.aggregate(rows), path := tmp_path / f"sheet.{suffix}")
    cells = ["red|round", "Red, round", '["red", "round"]', "round", "[]"]
    refitted = fc.aggregate(rows, gold=fill_sheet(path, cells))
    expected = [("red", "round")] * 3 + [("round",), ()]
    assert refitted.labels[sheet["item"][:5]].tolist() == expected


def test_workbook_has_dropdown_and_no_formula(tmp_path):
    rows = repeat_for_two_workers(
        item=[10**18, 2, 3], label=["=A1", "a,b", "z"], text="=HYPERLINK(0)"
    )
    fc.review(fc.aggregate(rows, keep="text"), path := tmp_path / "sheet.xlsx")
    sheet, lists = openpyxl.load_workbook(path)
    (rule,) = sheet.data_validations.dataValidation
    assert (str(rule.sqref), rule.formula1) == ("F2:F4", "classes!$A$1:$A$3")
    assert [cell.value for cell in lists["A"]] == ["=A1", "a,b", "z"]
    assert "f" not in {
        cell.data_type for worksheet in (sheet, lists) for row in worksheet for cell in row
    }
    assert str(10**18) in [cell.value for cell in sheet["A"]]


@pytest.mark.parametrize("suffix", FORMATS)
def test_only_a_sheet_with_no_answer_is_replaced(suffix, tmp_path):
    result, path = fc.aggregate(build_panel({"a": "xyx", "b": "xyy"})), tmp_path / f"sheet.{suffix}"
    fc.review(result, path)
    fc.review(result, path)
    for edit_file in (
        lambda: fill_sheet(path, ["x"]),
        lambda: path.write_text("item,truth,notes\n1,,hm"),
    ):
        edit_file()
        original = path.read_bytes()
        with pytest.raises(FileExistsError, match="contains answers"):
            fc.review(result, path)
        assert path.read_bytes() == original


def test_two_rounds_and_a_pass_rate_on_the_command_line(tmp_path):
    votes, truth = (ROOT / "examples" / name for name in ("votes.csv", "truth.csv"))
    truth = pd.read_csv(truth, index_col="item")["truth"]

    def run_command(command, name, *flags):
        arguments = [command, votes, "-o", tmp_path / name, *flags]
        invocation = CliRunner().invoke(main, list(map(str, arguments)))
        assert invocation.exit_code == 0, invocation.output
        return pd.read_csv(tmp_path / name)

    def fill_review(name, *flags):
        items = run_command("review", name, *flags)["item"]
        return fill_sheet(tmp_path / name, truth[items].tolist())

    first = fill_review("first.csv")
    second = fill_review("second.csv", "--gold", first, "--size", 20)
    labels = run_command("aggregate", "labels.csv", "--gold", first, "--gold", second)
    assert labels["gold"].sum() == 70
    proportions = run_command(
        "prevalence", "shares.csv", "--truth", fill_review("sample.csv", "--random")
    )
    assert proportions["low"][0] < np.mean(truth == "cat") < proportions["high"][0]


def test_ratings_show_their_values_and_the_widest_interval_first(tmp_path):
    ratings = [[50, 51, 50], [10.5, 90, None], [70, 71, 72], [20, 22, 21]]
    result = fc.aggregate(fc.Votes.from_wide(ratings, scale="interval"))
    sheet = fc.review(result, path := tmp_path / "sheet.xlsx").set_index("item")
    assert sheet.columns.tolist() == ["votes", "label", "low", "high", "truth"]
    assert sheet["votes"][[1, 0]].tolist() == ["10.5, 90", "50 (2), 51"]
    assert result.refit(gold=fill_sheet(path, ["12.25"])).score[1] == 12.25


def test_question_is_reviewed_only_where_it_was_asked():
    rows = repeat_for_two_workers(item=[1, 2, 3], spam=list("yny"), kind=["ad", None, "scam"])
    sheet = fc.review(fc.aggregate(rows, label=["spam", "kind"]))
    assert sheet.groupby("question")["item"].agg(set).to_dict() == {
        "spam": {1, 2, 3},
        "kind": {1, 3},
    }


def test_agreement_command_gives_each_question_and_class(tmp_path):
    (path := tmp_path / "votes.csv").write_text(
        "item,worker,pet,big\n1,a,cat,no\n1,b,cat,no\n2,a,dog,yes\n2,b,fox,yes\n"
    )
    invocation = CliRunner().invoke(
        main, ["agreement", str(path), "--label", "pet", "--label", "big"]
    )
    table = pd.read_csv(StringIO(invocation.stdout)).fillna({"class": "all"})
    alphas = table.set_index(["question", "class"])["alpha"]
    assert alphas["pet"].to_dict() == pytest.approx({"all": 0.4, "cat": 1, "dog": 0, "fox": 0})
    assert table["verdict"].dropna().tolist() == ["poor", "good"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_truth_stays_last_when_questions_have_different_columns(suffix, tmp_path):
    rows, path = (
        repeat_for_two_workers(item=[1, 2], pet=["cat", "dog"], age=[1.5, 7]),
        tmp_path / f"s.{suffix}",
    )
    options = {"label": ["pet", "age"], "scale": {"age": "interval"}}
    for _ in range(2):
        assert fc.review(fc.aggregate(rows, **options), path).columns[-1] == "truth"
    results = fc.aggregate(rows, gold=fill_sheet(path, ["dog", "dog", 3]), **options)
    assert [part.is_gold.sum() for part in results.values()] == [2, 1]


@pytest.mark.parametrize("name", ["question", "label", "votes", "truth"])
@pytest.mark.parametrize("others", [[], ["day"]])
def test_key_may_have_the_name_of_a_column_of_the_sheet(name, others, tmp_path):
    rows = repeat_for_two_workers(
        **{name: ["q1", "q2"]}, day="mon", pet=["cat", "dog"], big=["no", "yes"]
    )
    options = {"item": [*others, name], "worker": "worker", "label": ["pet", "big"]}
    fc.review(fc.aggregate(rows, **options), path := tmp_path / "sheet.csv")
    results = fc.aggregate(rows, gold=fill_sheet(path, ["cat", "cat"]), **options)
    assert results["pet"].labels.tolist() == ["cat", "cat"]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("items", [["So slow! ", " cafe\u0301\n"], [0.5, 8.0]])
def test_answers_match_frame_ids_in_every_format(suffix, items, tmp_path):
    rows = repeat_for_two_workers(item=items, label=["cat", "dog"])
    fc.review(fc.aggregate(rows), path := tmp_path / f"sheet.{suffix}")
    assert fc.aggregate(rows, gold=fill_sheet(path, ["cat", "cat"])).is_gold.all()


def test_gold_matching_no_question_raises():
    rows = repeat_for_two_workers(item=[1, 2], pet=["cat", "dog"], big=["no", "yes"])
    results = fc.aggregate(rows, label=["pet", "big"])
    for gold in fc.review(results), pd.DataFrame({"item": [1], "Q1": ["cat"], "Q2": ["no"]}):
        for read_function in fc.aggregate, fc.Votes.from_frame:
            with pytest.raises(ValueError, match="no labels for the questions 'pet', 'big'"):
                read_function(rows, label=["pet", "big"], gold=gold)


def test_table_of_a_list_of_one_question_serves_as_gold():
    rows = repeat_for_two_workers(item=[1, 2], pet=["cat", "dog"])
    table = fc.aggregate(rows, label=["pet"]).item_table()
    assert fc.aggregate(rows, label=["pet"], gold=table)["pet"].is_gold.all()


def test_sheet_headers_are_case_insensitive():
    rows = repeat_for_two_workers(item=[1, 2], pet=["cat", "dog"], big=["no", "yes"])
    sheet = fc.review(fc.aggregate(rows, label=["pet", "big"]))
    sheet = sheet.assign(truth=["cat", "cat", "no", "no"]).rename(columns=str.title)
    results = fc.aggregate(rows, label=["pet", "big"], gold=sheet)
    assert [part.labels.tolist() for part in results.values()] == [["cat", "cat"], ["no", "no"]]


def test_sheet_depends_only_on_the_seed_and_extends_a_smaller_one():
    result = fc.aggregate(fc.simulate(1000, 20, 3).votes)
    items = fc.review(result, size=30, seed=1)["item"].tolist()
    assert fc.review(result, size=60, seed=1)["item"].tolist()[:30] == items
    assert fc.review(result, size=30, seed=2)["item"].tolist() != items


def test_rounds_of_review_reveal_the_one_accurate_worker():
    rng = np.random.default_rng(0)
    truth = pd.Series(rng.integers(2, size=1000))
    shared_errors = rng.random((1000, 1)) < 0.25
    errors = np.c_[shared_errors ^ (rng.random((1000, 4)) < 0.1), rng.random(1000) < 0.03]
    votes, reviewed = fc.Votes.from_wide(truth.to_numpy()[:, None] ^ errors), []
    result = first = fc.aggregate(votes)
    for _ in range(3):
        reviewed += fc.review(result, size=20)["item"].tolist()
        result = fc.aggregate(votes, gold=truth[reviewed])
    before, after = ((fit.labels == truth).drop(reviewed).mean() for fit in (first, result))
    assert len(set(reviewed)) == 60 and after > before + 0.08


def test_summary_recommends_review_until_there_is_gold():
    votes, truth = fc.simulate(100, 9)
    assert "run `review`" in str(fc.aggregate(votes))
    assert "review" not in str(fc.aggregate(votes, gold=truth[:5]))
