"""The adapters' interface. scripts/validation/parity.py compares their labels with crowd-kit's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastcrowd as fc
from fastcrowd import crowdkit as ck
from fastcrowd.simulation import simulate_rows

pytestmark = pytest.mark.filterwarnings("error")

_FRAME, _TRUTH = simulate_rows(200, 12, 7, graph="regular", crowd=np.linspace(0.6, 0.95, 12))
LABEL_NAMES = {0: "no", 1: "yes"}
DATA = pd.DataFrame(
    {
        "task": _FRAME["item"].map("t{}".format),
        "worker": _FRAME["worker"].map("w{}".format),
        "label": _FRAME["label"].map(LABEL_NAMES),
        "gold": "a column to ignore",
    }
)
TRUTH = _TRUTH.map(LABEL_NAMES).rename("t{}".format)
SMALL = pd.DataFrame({"task": [2, 2, 2, 1], "worker": list("cbac"), "label": list("yyxx")})


def fit_adapter(name, data=DATA):
    return getattr(ck, name)().fit(data, *([TRUTH[:50]] if name == "GoldMajorityVote" else []))


@pytest.mark.parametrize(
    "name", sorted({*ck.__all__} - {"BinaryRelevance", "BradleyTerry", "NoisyBradleyTerry"})
)
def test_labels_and_attributes(name):
    original = DATA.copy()
    model = fit_adapter(name)
    pd.testing.assert_frame_equal(DATA, original)
    assert (model.labels_.name, model.labels_.index.name) == ("agg_label", "task")
    assert (model.labels_[TRUTH.index] == TRUTH).mean() > 0.93
    if name != "KOS":
        assert model.probas_.idxmax(axis=1).to_dict() == model.labels_.to_dict()
        assert_allclose(model.probas_.sum(axis=1), 1)
    if hasattr(model, "skills_"):
        assert (model.skills_.name, model.skills_.index.name) == ("skill", "worker")
        assert model.skills_["w11"] > model.skills_["w0"]
    empty = fit_adapter(name, DATA[:0])
    assert vars(empty).keys() == vars(model).keys()
    assert empty.labels_.empty


@pytest.mark.parametrize("labels", [[True, False], [7, 3], pd.Categorical(["b", "a"])])
def test_labels_keep_their_type(labels):
    data = pd.DataFrame({"task": [1, 2], "worker": 0, "label": labels})
    for model in ck.MajorityVote(), ck.DawidSkene(), ck.MACE():
        predicted = model.fit_predict(data)
        assert (predicted.tolist(), predicted.dtype) == (list(labels), data["label"].dtype)


def test_row_order_matches_crowd_kit():
    assert ck.MajorityVote().fit_predict(SMALL).index.tolist() == [1, 2]
    assert ck.DawidSkene().fit_predict(SMALL).index.tolist() == [2, 1]
    for name in "MajorityVote", "GLAD":  # As text, so "t10" comes before "t2".
        assert fit_adapter(name).labels_.index.tolist() == sorted(TRUTH.index)
    assert fit_adapter("Wawa").skills_.index.tolist() == sorted(DATA["worker"].unique())
    mace = ck.MACE(n_restarts=1, alpha=2, beta=1).fit(DATA)
    table = fc.aggregate(
        fc.Votes(DATA["task"], DATA["worker"], DATA["label"]), fc.MACE(competence_prior=(1, 2))
    ).worker_table()
    expected = table.set_index("worker")["competence"][DATA["worker"].unique()]
    assert_allclose(mace.spamming_[:, 1], expected, atol=1e-3)
    assert mace.probas_.columns.tolist() == DATA["label"].unique().tolist()


def test_missing_skills():
    skills = pd.Series({"a": 3.0, "c": 1.0, "b": np.nan, "absent": 9.0})
    with pytest.raises(ValueError, match=r"no skill for 1 of the workers \('b'\)"):
        ck.MajorityVote().fit(SMALL, skills)
    for model, proportion in (
        (ck.MajorityVote(None, "ignore"), 0.75),
        (ck.MajorityVote(2, "value"), 0.5),
    ):
        assert model.fit_predict_proba(SMALL, skills=skills).loc[2, "x"] == proportion
    ignoring_model = ck.MajorityVote(on_missing_skill="ignore")
    assert ignoring_model.fit(SMALL, skills).skills_.to_dict() == {"a": 1, "c": 0.5}
    with pytest.raises(ValueError, match="none of the workers"):
        ignoring_model.fit(SMALL, pd.Series(dtype=float))


def test_predict_uses_fitted_skills():
    batch = pd.DataFrame({"task": 9, "worker": ["w0", "w11"], "label": ["no", "yes"]})
    for name in "GoldMajorityVote", "Wawa", "ZeroBasedSkill", "MMSR":
        with pytest.raises(ValueError, match="call fit first"):
            getattr(ck, name)().predict(batch)
        model = fit_adapter(name)
        proportions = model.predict_score(batch) if name == "MMSR" else model.predict_proba(batch)
        assert proportions.loc[9, "yes"] == pytest.approx(
            model.skills_["w11"] / model.skills_[["w0", "w11"]].sum()
        )


def test_dawid_skene_matches_unsmoothed_em():
    model = ck.DawidSkene(n_iter=3, tol=-np.inf).fit(DATA)
    posteriors = pd.crosstab(DATA["task"], DATA["label"], normalize="index")
    for _ in range(4):
        previous, priors = posteriors, posteriors.mean()
        counts = DATA.join(posteriors, on="task").groupby(["worker", "label"])[["no", "yes"]].sum()
        errors = counts / counts.groupby("worker").sum()
        joined = DATA.join(errors, on=["worker", "label"])
        posteriors = joined.groupby("task")[["no", "yes"]].prod() * priors
        posteriors = posteriors.div(posteriors.sum(axis=1), axis=0)
    assert_allclose(model.probas_.loc[previous.index], previous, atol=1e-8)
    assert_allclose(model.errors_.loc[errors.index], errors, atol=1e-8)
    assert_allclose(model.priors_, priors)
    loss = (counts * np.log(errors * priors)).sum().sum() - (
        previous * np.log(previous)
    ).sum().sum()
    assert model.loss_history_[2:] == [pytest.approx(loss / len(DATA))]
    assert len(ck.DawidSkene(tol=1).fit(DATA).loss_history_) == 2


def test_zero_count_class_is_uniform_over_used_labels():
    data = pd.DataFrame({"task": [1, 2, 3, 4], "worker": list("aabc"), "label": [*"xyz", None]})
    errors = ck.DawidSkene().fit(data).errors_
    assert errors["z"].round(6).to_dict() == {("a", "x"): 0.5, ("a", "y"): 0.5, ("b", "z"): 1}
    assert errors.columns.name is None


def build_initial_error(rows):
    return pd.DataFrame(rows, columns=["worker", "label", "x", "y"]).set_index(["worker", "label"])


def test_initial_error_is_added_to_initial_counts():
    initial_counts = build_initial_error([("c", "x", 1, 2), ("absent", "x", 1, 1)])
    model = ck.DawidSkene(0, initial_error_strategy="addition").fit(
        SMALL, initial_error=initial_counts
    )
    assert_allclose(model.errors_.loc["c"].loc["x"], [2 / (2 + 1 / 3), 2 / (2 + 2 / 3)])
    unused = ck.DawidSkene(0).fit(SMALL, initial_error=initial_counts)
    assert_allclose(unused.errors_.loc["c"].loc["x"], [3 / 4, 0], atol=1e-9)


def test_initial_error_is_assigned():
    accuracies = {"a": 0.99, "b": 0.5, "c": 0.5}
    rows = [(w, "x", p, 1 - p) for w, p in accuracies.items()]
    initial_errors = build_initial_error(
        rows + [(w, "y", error, accuracy) for w, _, accuracy, error in rows]
    )
    model = ck.DawidSkene(1, initial_error_strategy="assign")
    assert model.fit_predict_proba(SMALL, None, initial_errors).loc[2, "x"] == pytest.approx(
        198 / 199
    )
    for invalid, message in [
        (initial_errors.drop("b", level="worker"), r"missing: \('b', 'y'\)"),
        (initial_errors / 2, "should be 1.0"),
        (initial_errors.reset_index(), "indexed by worker and label"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(SMALL, initial_error=invalid)


def test_task_may_have_several_true_labels():
    model = ck.GoldMajorityVote().fit(SMALL, pd.Series(list("xyyy"), [2, 2, 2, 1]))
    assert model.skills_.to_dict() == {"a": 1, "b": 1, "c": 0.5}


def test_empty_results_have_crowd_kits_types():
    model = ck.DawidSkene().fit(DATA[:0])
    assert (model.labels_.dtype, model.priors_.dtype, model.priors_.name) == (float, float, "prior")
    assert ck.KOS().fit_predict(DATA[:0]).dtype == ck.Wawa().fit_predict(DATA[:0]).dtype == object
    assert ck.BinaryRelevance().fit_predict(DATA[:0]).dtype == float


@pytest.mark.parametrize("base", [ck.MajorityVote(), ck.DawidSkene(5), ck.Wawa(), ck.GLAD()])
def test_binary_relevance(base):
    answers = DATA["label"].map({"yes": ["tall", "big"], "no": []})
    model = ck.BinaryRelevance(base).fit(DATA.assign(label=answers).set_axis([0] * len(DATA)))
    assert list(model.aggregators_) == ["big", "tall"]
    assert not hasattr(base, "labels_")
    expected = type(base)(**base.get_params()).fit_predict(DATA)
    assert model.labels_.to_dict() == expected.map({"yes": ["big", "tall"], "no": []}).to_dict()


@pytest.mark.parametrize("name", ck.__all__)
def test_get_params_round_trip(name):
    model = getattr(ck, name)()
    assert type(model)(**model.get_params(deep=False)) == model
    with pytest.raises(ValueError, match="not 'depth'"):
        model.set_params(depth=3)


def test_nested_parameters():
    model = ck.BinaryRelevance().set_params(base_aggregator__n_iter=3, base_aggregator=ck.KOS())
    assert model.get_params()["base_aggregator__n_iter"] == 3


def test_true_labels_fix_the_posterior():
    model = ck.DawidSkene().fit(SMALL, true_labels=pd.Series({2: "x", 99: "y"}))
    assert model.probas_.loc[2].tolist() == [1, 0]


def test_glad_uses_its_priors():
    skewed_prior = ck.GLAD(labels_priors=pd.Series({"x": 1 - 1e-9, "y": 1e-9}))
    ability_prior = ck.GLAD(alphas_priors_mean=pd.Series({"a": 9.0, "b": 1.0, "c": 1.0}))
    assert [
        model.fit_predict(SMALL)[2] for model in (ck.GLAD(), skewed_prior, ability_prior)
    ] == list("yxx")
    assert ck.GLAD(betas_priors_mean=pd.Series({1: -5.0})).fit(SMALL).betas_[1] < -4
    assert len(ck.GLAD(n_iter=2).fit(DATA).loss_history_) == 2


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ck.ZeroBasedSkill(lr_init=0.5), "lr_init"),
        (ck.GLAD(m_step_tol=0.1), "m_step_tol"),
        (ck.MACE(default_noise=0.1), "default_noise"),
        (ck.MACE(smoothing=1), "smoothing"),
        (ck.MACE(method="em", alpha=2), "alpha"),
        (ck.MACE(method="gibbs"), "method"),
        (ck.DawidSkene(n_iter=-1), "n_iter"),
        (ck.DawidSkene(initial_error_strategy="other"), "initial_error_strategy"),
    ],
)
def test_unsupported_argument_raises(model, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        model.fit(SMALL)


def test_invalid_input_raises():
    for error_type in KeyError, ValueError:
        with pytest.raises(error_type, match=r"^data has no column 'task'"):
            ck.Wawa().fit(SMALL.rename(columns={"task": "item"}))
    with pytest.raises(ValueError, match="none of the tasks"):
        ck.GoldMajorityVote().fit(SMALL, TRUTH)


def test_multilabel_answers_raise():
    data = pd.DataFrame({"task": 1, "worker": ["a", "b"], "label": [("x", "y"), ("x",)]})
    with pytest.raises(ValueError, match="multi-label answers"):
        ck.MajorityVote().fit(data)


def test_unmatched_true_labels_are_reported():
    data = pd.DataFrame({"task": [1, 1, 2], "worker": list("aba"), "label": ["x", "y", None]})
    with pytest.warns(fc.VotesWarning, match="labels that no vote has"):
        ck.GoldMajorityVote().fit(data, pd.Series({1: "z"}))
    with pytest.raises(ValueError, match="no votes on the tasks in true_labels"):
        ck.GoldMajorityVote().fit(data, pd.Series({2: "x"}))


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (ck.DawidSkene(), {"n_iter": [0, 20]}),
        (ck.GLAD(), {"n_iter": [0, 20]}),
        (ck.ZeroBasedSkill(), {"n_iter": [0, 20]}),
        (ck.BinaryRelevance(ck.DawidSkene()), {"base_aggregator__n_iter": [0, 20]}),
    ],
)
def test_grid_search_scores_each_candidate(model, grid):
    model_selection = pytest.importorskip("sklearn.model_selection")

    def score_accuracy(fitted, data):
        labels = fitted.labels_.explode()
        return (labels == TRUTH[labels.index]).mean()

    data = DATA[DATA["worker"].isin(["w0", "w1", "w2", "w3", "w11"])]
    rows = np.arange(len(data))
    search = model_selection.GridSearchCV(
        model, grid, scoring=score_accuracy, cv=[(rows, rows)], error_score="raise"
    ).fit(data)
    candidates = search.cv_results_["params"]
    expected = [score_accuracy(model.set_params(**p).fit(data), data) for p in candidates]
    assert search.cv_results_["mean_test_score"].tolist() == expected
    assert score_accuracy(search.best_estimator_, data) == max(expected) > min(expected)


@pytest.mark.parametrize("name", ck.__all__)
def test_scikit_learn_reads_the_tags(name):
    utils = pytest.importorskip("sklearn.utils")
    assert not utils.get_tags(getattr(ck, name)()).target_tags.required
