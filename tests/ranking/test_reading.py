import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastcrowd as fc
from fastcrowd.ranking.reading import InvalidComparisonError
from fastcrowd.simulation import simulate_comparisons


@pytest.fixture(scope="module")
def log():
    frame, _ = simulate_comparisons(6, 300, 4, tie_strength=0.5)
    frame["length"] = np.random.default_rng(0).integers(-50, 50, 300) / 4
    return frame.assign(
        left="m" + frame["left"].astype(str), right="m" + frame["right"].astype(str)
    )


def assert_same_scores(source, log, **options):
    actual, expected = fc.rank_items(source, **options).scores, fc.rank_items(log, **options).scores
    pd.testing.assert_series_equal(actual, expected, check_index_type=False, atol=1e-9)


def test_every_label_style_gives_the_same_scores(log):
    names = (
        log["left"].where(log["label"] == "left", log["right"]).mask(log["label"] == "tie", "tie")
    )
    arena_labels = {"left": "model_a", "right": "model_b", "tie": "tie (bothbad)"}
    arena = log.assign(label=log["label"].map(arena_labels))
    arena.columns = ["judge", "model_a", "model_b", "winner", "length"]
    for source in log.assign(label=names), arena, log.assign(label=log["label"].str.upper()):
        assert_same_scores(source, log)
    assert fc.rank_items(arena).has_workers


@pytest.mark.parametrize("convert", [pl.from_pandas, lambda log: log.to_dict("records")])
def test_other_frame_types(log, convert):
    assert_same_scores(convert(log), log, covariates="length")


WRITERS = {
    "log.csv": lambda log, path: log.to_csv(path, index=False, sep=";"),
    "log.csv.gz": lambda log, path: log.to_csv(path, index=False),
    "log.jsonl": lambda log, path: log.to_json(path, orient="records", lines=True),
    "log.parquet": lambda log, path: log.to_parquet(path),
    "log.xlsx": lambda log, path: log.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_formats(log, tmp_path, name):
    WRITERS[name](log, tmp_path / name)
    assert_same_scores(tmp_path / name, log, covariates="length")


def test_title_spaces_and_empty_rows_are_ignored(log, tmp_path):
    lines = log.to_csv(index=False).replace(",m1,", ", m1 ,", 9).splitlines()
    (path := tmp_path / "log.csv").write_text("\n".join(["Arena", *lines[:9], ",,,,", *lines[9:]]))
    assert_same_scores(path, log)


def test_one_file_per_worker(log, tmp_path):
    for worker, rows in log.groupby("worker"):
        rows.drop(columns="worker").to_csv(tmp_path / f"w{worker}.csv", index=False)
    ranking = fc.rank_items(tmp_path, worker_per_file=True, exclude_workers="w0")
    assert ranking.worker_table()["worker"].tolist() == ["w1", "w2", "w3"]
    np.testing.assert_allclose(ranking.scores, fc.rank_items(log[log["worker"] > 0]).scores)


def test_platform_export(log, tmp_path):
    export = pd.DataFrame(
        {
            "HITId": [f"h{row}" for row in log.index],
            "AssignmentId": [f"a{row}" for row in log.index],
            "WorkerId": log["worker"],
            "AssignmentStatus": "Approved",
            "Input.left": log["left"],
            "Input.right": log["right"],
            "Answer.choice": log["label"],
        }
    )
    export.loc[:9, "AssignmentStatus"] = "Rejected"
    export.to_csv(path := tmp_path / "batch.csv", index=False)
    assert_same_scores(path, log[10:])


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("label", "maybe", "label must be.*'maybe'"),
        ("label", "m5", "label must be.*'m5'"),
        ("right", "m0", "compared with itself.*'m0'"),
        ("left", None, "'left' is missing"),
        ("length", np.inf, "'length' is missing or not a number"),
    ],
)
def test_invalid_row_is_named(log, column, value, message):
    invalid = log.copy()
    invalid.loc[6, ["left", "right"]] = "m0", "m1"
    invalid.loc[6, column] = value
    with pytest.raises(InvalidComparisonError, match=f"row 7: .*{message}"):
        fc.rank_items(invalid, covariates="length")


def test_unlabeled_rows_are_skipped_with_a_warning(log):
    partial = log.assign(label=log["label"].mask(log.index < 2).mask(log.index == 2, "skip"))
    with pytest.warns(fc.VotesWarning, match="3 comparisons with no label"):
        scores = fc.rank_items(partial, abstain="skip").scores
    assert scores.equals(fc.rank_items(log[3:]).scores)


def test_labels_that_are_both_names_and_sides():
    log = {"left": ["model_b", "c"], "right": ["model_a", "model_b"], "label": ["model_a", "c"]}
    assert fc.rank_items(log).scores.idxmin() == "model_b"
    with pytest.raises(InvalidComparisonError, match="both an item and another outcome"):
        fc.rank_items({name: values[:1] for name, values in log.items()})


def test_missing_columns_and_empty_input(log):
    with pytest.raises(ValueError, match=r"No left column.*pass left="):
        fc.rank_items(log.rename(columns={"left": "first"}))
    with pytest.raises(ValueError, match="no comparisons"):
        fc.rank_items(log[:0])
    with pytest.raises(TypeError, match="'gold'"):
        fc.rank_items(log, gold={})


def test_number_and_its_text_are_one_item():
    ranking = fc.rank_items({"left": [1, 2], "right": ["2", "3"], "label": [1, "2"]})
    assert ranking.item_table()["item"].tolist() == ["1", "2", "3"]
