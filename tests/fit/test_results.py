"""The contract of `Result` for classes, multi-label votes, ratings and anonymous votes."""

import pickle
from dataclasses import FrozenInstanceError
from functools import cache

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd._runtime import threads
from fastcrowd.fit import estimates
from fastcrowd.workers.assessment import assess_workers

N_ITEMS, N_WORKERS = 60, 6
RESULT_OPTIONS = {
    "classes": {"label": "pet"},
    "multi-label": {"label": "marks"},
    "ordinal": {"label": "size", "classes": ["S", "M", "L"], "scale": "ordinal"},
    "interval": {"label": "weight", "scale": "interval"},
    "no worker": {"label": "pet", "worker": False},
}
QUESTIONS = ["pet", "marks", "size", "weight"]


@cache
def generate_answers(seed=0):
    """Return answers to four questions of different types, and each item's true labels."""
    rng = np.random.default_rng(seed)
    items, workers = np.indices((N_ITEMS, N_WORKERS)).reshape(2, -1)

    def sample_answers(values):
        truth = rng.integers(len(values), size=N_ITEMS)
        random_codes = rng.integers(len(values), size=len(items))
        labels = np.where(
            rng.random(len(items)) < 0.95 - 0.12 * workers, truth[items], random_codes
        )
        return [values[k] for k in labels], [values[k] for k in truth]

    weights = rng.uniform(1, 30, N_ITEMS)
    columns = {
        "pet": sample_answers(["cat", "dog", "eel"]),
        "marks": sample_answers([(), ("spots",), ("stripes",), ("spots", "stripes")]),
        "size": sample_answers(["S", "M", "L"]),
        "weight": (weights[items] + rng.normal(0, 1, len(items)), weights),
    }
    rows = {"item": items, "worker": workers, "text": [f"text {item}" for item in items]}
    answers = pd.DataFrame(rows | {name: labels for name, (labels, _) in columns.items()})
    return answers, pd.DataFrame({name: truth for name, (_, truth) in columns.items()})


@pytest.fixture(params=RESULT_OPTIONS)
def options(request):
    return RESULT_OPTIONS[request.param] | {"keep": "text"}


def get_truth(options, seed=0):
    return generate_answers(seed)[1][options["label"]]


def assert_results_equal(result, expected):
    pd.testing.assert_frame_equal(result.item_table(proba=True), expected.item_table(proba=True))


def test_item_table_matches_arrays(options):
    result = fc.aggregate(generate_answers()[0], **options)
    table = result.item_table(proba=True)
    assert type(result) is fc.Result
    assert list(table.columns[:3]) == ["item", "text", "label"]
    assert table["item"].tolist() == result.items.tolist() == list(range(N_ITEMS))
    assert table["text"].tolist() == [f"text {item}" for item in range(N_ITEMS)]
    assert table["label"].tolist() == result.labels.tolist()
    assert (table["votes"] == N_WORKERS).all()
    proba = table.filter(like="proba_")
    assert list(result.item_table()) == [name for name in table if name not in proba]
    if result.proba is not None:
        assert list(proba) == [f"proba_{name}" for name in result.classes]
        np.testing.assert_array_equal(proba, result.proba)


def test_worker_table_lists_workers_or_raises(options):
    result = fc.aggregate(generate_answers()[0], **options)
    if result.votes.has_workers:
        table = result.worker_table()
        assert table["worker"].tolist() == result.workers.tolist() == list(range(N_WORKERS))
        assert (table["votes"] == N_ITEMS).all() and "flag" in table
    else:
        with pytest.raises(fc.MissingWorkersError, match="requires worker ids"):
            result.worker_table()


def test_gold_is_preserved_and_summary_names_column(options):
    answers, truth = generate_answers()[0], get_truth(options)[:10]
    result = fc.aggregate(
        answers.assign(known=answers["item"].map(truth)), **options, gold_column="known"
    )
    assert result.is_gold.tolist() == [True] * 10 + [False] * (N_ITEMS - 10)
    assert result.labels[:10].tolist() == truth.tolist()
    assert result.item_table()["gold"].tolist() == result.is_gold.tolist()
    assert "gold: 10 items, from the column 'known'" in repr(result)
    assert "60 items" in result._repr_html_()


def test_refit_reuses_input(options):
    prior = fc.aggregate(generate_answers(1)[0], **options).model
    result = fc.aggregate(
        generate_answers()[0], gold=get_truth(options)[:10], prior=prior, **options
    )
    assert_results_equal(result.refit(), result)
    assert_results_equal(
        result.refit(gold=False), fc.aggregate(generate_answers()[0], prior=prior, **options)
    )
    predicted = prior.predict(generate_answers()[0], **options)
    assert_results_equal(predicted.refit(), predicted)
    with pytest.raises(FrozenInstanceError):
        result.input.prior = None


def test_model_file_and_result_pickle_round_trip(options, tmp_path):
    result = fc.aggregate(generate_answers()[0], **options)
    result.save(tmp_path / "model.npz")
    loaded, batch = (
        fc.load(tmp_path / "model.npz"),
        fc.Votes.from_frame(generate_answers(1)[0], **options),
    )
    assert_results_equal(loaded.predict(batch), result.model.predict(batch))
    assert_results_equal(fc.aggregate(batch, prior=loaded), fc.aggregate(batch, prior=result.model))
    assert_results_equal(pickle.loads(pickle.dumps(result)).refit(), result)


def test_evaluate_next_votes_and_agreement_accept_result(options):
    result, truth = fc.aggregate(generate_answers()[0], **options), get_truth(options)
    scores = fc.evaluate(result, truth)
    assert scores.n_items == N_ITEMS
    assert scores.rmse < 1 if result.proba is None else scores.accuracy > 0.75
    assert fc.evaluate(result, truth.to_numpy()) == scores
    assert sorted(fc.next_votes(result)["item"]) == result.items.tolist()
    assert fc.agreement(result).alpha > 0.2


def test_report_accepts_result(options, tmp_path):
    result = fc.aggregate(generate_answers()[0], **options)
    fc.report(result, tmp_path / "page.html", truth=get_truth(options))
    assert "60 items" in (tmp_path / "page.html").read_text("utf-8")


@pytest.fixture
def fitted_methods(monkeypatch):
    """The name of the method in each call of the driver."""
    names, run_method = [], estimates.run_method

    def record_call(method, *args):
        names.append(method.name)
        return run_method(method, *args)

    monkeypatch.setattr(estimates, "run_method", record_call)
    return names


def test_ordinal_labels_are_fitted_once_and_only_when_read(fitted_methods):
    result = fc.aggregate(generate_answers()[0], **RESULT_OPTIONS["ordinal"])
    assert not hasattr(result, "lables")
    assert result.classes.tolist() == ["S", "M", "L"] and len(result.score) == N_ITEMS
    assert fitted_methods == ["bias-precision"]
    assert len(result.labels) == len(result.confidence) == N_ITEMS
    assert fitted_methods == ["bias-precision", "auto"]


def test_scores_of_undeclared_numbers_are_fitted_only_when_read(fitted_methods):
    result = fc.aggregate(fc.simulate(N_ITEMS, N_WORKERS, 3, n_classes=5).votes)
    assert result.has_scores and "scale: not declared" in repr(result)
    assert fitted_methods == ["auto"]
    assert len(result.score) == len(result.score_low) == N_ITEMS
    assert fitted_methods == ["auto", "bias-precision"]


def test_attribute_of_another_result_type_raises():
    result = fc.aggregate(generate_answers()[0], **RESULT_OPTIONS["interval"])
    assert not hasattr(result, "options")
    with pytest.raises(ValueError, match="interval scale has no classes"):
        result.sparse_proba()


@pytest.fixture(scope="module")
def results():
    return fc.aggregate(generate_answers()[0], label=QUESTIONS, keep="text")


def test_questions_match_separate_fits(results):
    table, workers = results.item_table(proba=True), results.worker_table()
    assert list(results) == QUESTIONS and list(table.columns[:3]) == ["item", "text", "pet"]
    for name in QUESTIONS:
        separate = fc.aggregate(generate_answers()[0], label=name, keep="text")
        assert_results_equal(results[name], separate)
        for column, values in separate.item_table(proba=True).iloc[:, 2:].items():
            joined = table[name if column == "label" else f"{name}_{column}"]
            pd.testing.assert_series_equal(joined, values, check_names=False)
        assert workers[workers["question"] == name]["flag"].tolist() == [
            *separate.worker_table()["flag"]
        ]
        assert name in repr(results)


def test_multi_question_model_round_trip(results, tmp_path):
    results.save(tmp_path / "model.npz")
    model, batch = fc.load(tmp_path / "model.npz"), generate_answers(1)[0]
    predicted = model.predict(batch)
    assert list(predicted) == QUESTIONS
    for name in QUESTIONS:
        assert_results_equal(predicted[name], results[name].model.predict(batch, label=name))
    assert_results_equal(model.predict(batch, label="pet"), predicted["pet"])
    assert list(fc.aggregate(batch, label=["size"], prior=model).model) == QUESTIONS
    with pytest.raises(fc.ModelMismatchError, match=r"has the questions 'pet', .* not 'text'"):
        model.predict(batch, label="text")
    with pytest.raises(ValueError, match="model is of one question"):
        fc.aggregate(batch, label=QUESTIONS, prior=model["pet"])


def test_gold_and_classes_are_split_by_question():
    answers, truth = generate_answers()
    for gold in {"pet": truth["pet"][:5]}, truth[["pet"]][:5].reset_index(names="item"):
        results = fc.aggregate(
            answers, label=["pet", "size"], gold=gold, classes={"size": list("SML")}
        )
        assert [part.is_gold.sum() for part in results.values()] == [5, 0]
        assert results["size"].classes.tolist() == ["S", "M", "L"]
    with pytest.raises(ValueError, match="an entry for each question"):
        fc.aggregate(answers, label=["pet", "size"], gold=truth["pet"])


def test_messages_are_prefixed_with_question():
    options = {"method": "majority", "label": ["pet", "size"]}
    with pytest.warns(fc.VotesWarning, match="^question 'size': gold has labels that no vote has"):
        fc.aggregate(generate_answers()[0], gold={"size": {0: "XL"}}, **options)
    with pytest.raises(ValueError, match=r"^question 'pet': none of the labels"):
        fc.aggregate(generate_answers()[0], classes=["S", "M"], **options)


def test_joined_item_table_is_valid_gold(tmp_path):
    options = {"label": ["pet", "marks"], "keep": "text"}
    results = fc.aggregate(generate_answers()[0], "majority", **options)
    results.item_table().to_csv(tmp_path / "labels.csv", index=False)
    for gold in results.item_table(), tmp_path / "labels.csv":
        for name, votes in fc.Votes.from_frame(generate_answers()[0], gold=gold, **options).items():
            assert [*map(votes.gold.get, sorted(votes.gold, key=int))] == [*results[name].labels]


def test_joined_table_handles_different_items_and_name_collisions():
    votes = {
        "tone": fc.Votes([1, 2], ["a", "a"], [0, 1]),
        "tone_confidence": fc.Votes([2, 3], ["a", "a"], ["low", "high"]),
    }
    table = fc.aggregate(votes, "majority").item_table()
    assert table["item"].tolist() == [1, 2, 3]
    assert table["tone"].tolist() == [0, 1, pd.NA]
    assert table["tone_confidence"].fillna("").tolist() == ["", "low", "high"]
    assert table["tone_confidence_"].fillna(0).tolist() == [1, 1, 0]


def test_batch_may_omit_but_not_add_options(results):
    model = results["marks"].model
    assert (model.classes.tolist(), len(model.workers)) == (["spots", "stripes"], N_WORKERS)
    assert isinstance(results["marks"].options, fc.Results)
    assert model.predict(fc.Votes([1, 1], [0, 1], ["Spots"] * 2)).labels.tolist() == [("spots",)]
    assert model.predict(fc.Votes([1, 1], [0, 1], [(), ()])).labels.tolist() == [()]
    with pytest.raises(ValueError, match="has the options 'spots', 'stripes', not 'fur'"):
        model.predict(fc.Votes([1], [0], [("fur", "spots")]))


def test_lazy_estimates_keep_the_thread_limit_of_the_fit(monkeypatch):
    result, limits = fc.aggregate(fc.simulate(N_ITEMS, N_WORKERS, 3).votes, threads=7), []

    def record_limit(*args):
        limits.append(threads.get_thread_count())
        return assess_workers(*args)

    monkeypatch.setattr("fastcrowd.fit.result.assess_workers", record_limit)
    result.worker_table()
    assert limits == [7]


def test_scores_of_undeclared_numbers_retain_no_ratings():
    result = fc.aggregate(fc.simulate(N_ITEMS, N_WORKERS, 3, n_classes=5).votes)
    assert "score" in result.item_table()
    assert "ratings" not in vars(result.score_estimates)
