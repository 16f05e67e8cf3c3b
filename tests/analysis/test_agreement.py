"""Agreement statistics, compared with published examples and with other packages."""

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.panels import build_panel, simulate_multilabel_votes

# Krippendorff (2011), "Computing Krippendorff's alpha-reliability". A dot is a missing value.
OBSERVERS = {"A": "123321412...", "B": "1233224125.3", "C": ".3332342251.", "D": "12332441251."}


def build_observer_votes(names=(1, 2, 3, 4, 5)):
    return build_panel(
        {
            worker: [None if x == "." else names[int(x) - 1] for x in codes]
            for worker, codes in OBSERVERS.items()
        }
    )


@pytest.mark.parametrize(
    ("level", "alpha"), [("nominal", 0.743), ("ordinal", 0.815), ("interval", 0.849)]
)
def test_krippendorffs_example(level, alpha):
    assert fc.agreement(build_observer_votes(), level).alpha == pytest.approx(alpha, abs=5e-4)


@pytest.mark.parametrize("level", ["ordinal", "interval"])
def test_order_defines_scale_of_string_labels(level):
    labels = ["never", "seldom", "at times", "often", "always"]
    actual = fc.agreement(build_observer_votes(labels), level, order=["unused", *labels])
    assert actual.alpha == pytest.approx(fc.agreement(build_observer_votes(), level).alpha)


def test_fleiss_worked_example():
    """Fourteen raters and ten subjects, as in Wikipedia's "Fleiss' kappa"."""
    rows = "0000e 02642 00356 03920 22811 77000 32630 25322 65210 02237".split()  # noqa: SIM905
    labels = [np.repeat(range(5), [int(count, 16) for count in row]) for row in rows]
    actual = fc.agreement(build_panel(dict(enumerate(np.transpose(labels)))))
    assert (actual.raw, actual.fleiss_kappa) == pytest.approx((0.378, 0.210), abs=5e-4)


def test_cohens_worked_example():
    """Two readers of fifty proposals, as in Wikipedia's "Cohen's kappa"."""
    votes = build_panel({"a": "y" * 25 + "n" * 25, "b": "y" * 20 + "n" * 5 + "y" * 10 + "n" * 15})
    (pair,) = fc.agreement(votes).pairs().itertuples()
    assert (pair.items, pair.agreement, pair.cohen_kappa) == pytest.approx((50, 0.7, 0.4))


@pytest.mark.parametrize("level", ["nominal", "ordinal", "interval"])
def test_alpha_matches_the_krippendorff_package(level):
    krippendorff = pytest.importorskip("krippendorff")
    rows = fc.simulate(1500, 12, 3, graph="uniform", n_classes=5).votes.to_frame()
    rows["label"] = rows["label"] ** 2 / 2 + 1e6
    matrix = rows.pivot(index="worker", columns="item", values="label").to_numpy()
    expected = krippendorff.alpha(matrix, level_of_measurement=level)
    assert fc.agreement(rows, level).alpha == pytest.approx(expected, rel=1e-9)


def test_kappas_match_statsmodels():
    inter_rater = pytest.importorskip("statsmodels.stats.inter_rater")
    votes, _ = fc.simulate(300, 8, 4, graph="regular", n_classes=3)
    rows, actual = votes.to_frame(), fc.agreement(votes)
    assert actual.fleiss_kappa == pytest.approx(
        inter_rater.fleiss_kappa(pd.crosstab(rows.item, rows.label))
    )
    wide, pairs = rows.pivot(index="item", columns="worker", values="label"), actual.pairs(60)
    assert len(pairs) == (np.triu(wide.notna().T @ wide.notna().astype(int), 1) >= 60).sum() > 0
    for pair in pairs.itertuples():
        table = pd.crosstab(wide[pair.worker], wide[pair.other]).to_numpy()
        assert pair.cohen_kappa == pytest.approx(inter_rater.cohens_kappa(table).kappa)


@pytest.mark.parametrize("n_items", [200, 1200])
def test_interval_width_matches_sampling_variance(n_items):
    jobs = (fc.simulate(n_items, 6, 3, graph="regular", crowd=[0.8] * 6, seed=s) for s in range(40))
    actual = [fc.agreement(job.votes) for job in jobs]
    low, high = np.transpose([part.alpha_interval for part in actual])
    assert ((low < 0.36) & (high > 0.36)).mean() >= 0.85
    assert np.mean(high - low) == pytest.approx(3.92 * np.std([f.alpha for f in actual]), rel=0.3)


@pytest.mark.parametrize(
    ("columns", "name", "reason"),
    [
        ({"a": "xy"}, "raw", "no item has votes from two"),
        ({"a": "xxy", "b": "xx"}, "alpha", "all votes are the same"),
        ({"a": "xy", "b": "xy", "c": "x"}, "fleiss_kappa", "same number of votes"),
        ({"a": "x", "b": "y"}, "alpha_interval", "only one item"),
    ],
)
def test_undefined_statistic_has_reason(columns, name, reason):
    actual = fc.agreement(build_panel(columns))
    assert np.isnan(getattr(actual, name)).all()
    assert reason in actual.undefined[name]
    assert reason in repr(actual)


def test_undefined_cohens_kappa_has_reason():
    (pair,) = fc.agreement(build_panel({"a": "xx", "b": "xx"})).pairs(2).itertuples()
    assert np.isnan(pair.cohen_kappa)
    assert "same answer" in pair.undefined


def test_repeated_votes_do_not_count_as_agreement():
    rows = build_observer_votes().to_frame()
    duplicated = fc.Votes.from_frame(pd.concat([rows, rows]), repeats="keep")
    assert fc.agreement(duplicated).alpha == fc.agreement(rows).alpha


def test_multilabel_options_are_pooled():
    votes = simulate_multilabel_votes()
    part, pooled = [fc.agreement(votes.option(name)) for name in "abc"], fc.agreement(votes)
    assert pooled.raw == pytest.approx(np.mean([part.raw for part in part]))
    assert min(part.alpha for part in part) < pooled.alpha < max(part.alpha for part in part)
    copied_pair = pooled.pairs().iloc[0]
    assert copied_pair[["other", "items", "cohen_kappa"]].tolist() == ["twin", 150, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": "ratio"}, "must be one of"),
        ({"level": "ordinal"}, "lowest to highest"),
        ({"level": "ordinal", "order": ["x"]}, "each class once"),
        ({"level": "nominal", "order": ["x", "y"]}, "no order"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        fc.agreement(build_panel({"a": "xy", "b": "xy"}), **options)


def test_shrout_and_fleiss_example():
    """Their Table 2 holds six targets and four judges, and their Table 4 the correlations."""
    judges = {"a": "9687X6", "b": "214152", "c": "536264", "d": "828697"}
    scores = {
        worker: [10 if x == "X" else int(x) for x in codes] for worker, codes in judges.items()
    }
    actual = fc.agreement(build_panel(scores), "interval").icc
    expected = {"1,1": 0.17, "A,1": 0.29, "C,1": 0.71, "1,k": 0.44, "A,k": 0.62, "C,k": 0.91}
    assert actual == pytest.approx({f"ICC({k})": v for k, v in expected.items()}, abs=0.005)


def test_icc_matches_pingouin():
    pingouin = pytest.importorskip("pingouin")
    rows = fc.simulate(60, 4, 4, graph="regular", scale="interval").votes.to_frame()
    for frame, forms in (rows, "1AC"), (rows[3:], "AC"):  # It leaves out items with missing values.
        table = pingouin.intraclass_corr(frame, "item", "worker", "label", nan_policy="omit")
        expected = table["ICC"].to_numpy().reshape(2, 3)[:, -len(forms) :]
        icc = fc.agreement(frame).icc
        actual = [[icc[f"ICC({form},{size})"] for form in forms] for size in "1k"]
        np.testing.assert_allclose(actual, expected)


def test_sparse_design_has_only_one_way_icc():
    actual = fc.agreement(fc.simulate(2_000, 50, 3, graph="uniform", scale="interval").votes)
    assert actual.icc["ICC(1,1)"] == pytest.approx(actual.alpha, abs=0.02)
    assert np.isnan(actual.icc["ICC(A,1)"])


def test_weighted_kappas_match_scikit_learn():
    metrics = pytest.importorskip("sklearn.metrics")
    votes, _ = fc.simulate(200, 5, 3, graph="regular", scale="ordinal", n_classes=7)
    wide = votes.to_frame().pivot(index="item", columns="worker", values="label")
    pairs = fc.agreement(votes).pairs()
    assert len(pairs) == 10
    for pair in pairs.itertuples():
        ratings = wide[[pair.worker, pair.other]].dropna().to_numpy(int).T
        expected = [
            metrics.cohen_kappa_score(*ratings, labels=range(1, 8), weights=weights)
            for weights in (None, "linear", "quadratic")
        ]
        actual = pair.cohen_kappa, pair.linear_kappa, pair.quadratic_kappa
        assert actual == pytest.approx(expected)


def test_level_follows_the_scale():
    rows = fc.simulate(200, 5, 3, graph="regular", scale="ordinal").votes.to_frame()
    alphas = {level: fc.agreement(rows, level).alpha for level in ("nominal", "ordinal")}
    assert fc.agreement(rows).alphas == alphas
    assert fc.agreement(rows).level == "nominal"
    labels = pd.Categorical.from_codes(rows["label"] - 1, list("edcba"), ordered=True)
    assert fc.agreement(rows.assign(label=labels)).alphas == {"ordinal": alphas["ordinal"]}
    measurements = fc.simulate(200, 5, 3, scale="interval").votes.to_frame()
    assert fc.agreement(measurements).level == "interval"


def test_each_class_is_measured_against_the_rest():
    rows = fc.simulate(300, 8, 3, graph="uniform", n_classes=4).votes.to_frame()
    expected = [fc.agreement(rows.assign(label=rows["label"] == k)).alpha for k in range(4)]
    assert fc.agreement(rows).by_class()["alpha"].tolist() == pytest.approx(expected)
    options = (
        fc.agreement(simulate_multilabel_votes()).by_class().set_index("class")["alpha"].to_dict()
    )
    assert options == pytest.approx(
        {k: fc.agreement(simulate_multilabel_votes().option(k)).alpha for k in "abc"}
    )


def test_alpha_is_exact_above_resampled_class_limit():
    rows = fc.simulate(2_000, 2, 2, graph="regular", n_classes=400).votes.to_frame()
    observed = (rows.groupby("item")["label"].nunique() > 1).mean()
    counts = rows["label"].value_counts()
    expected = 1 - (counts * (counts - 1)).sum() / (len(rows) * (len(rows) - 1))
    actual = fc.agreement(rows)
    assert actual.alpha == pytest.approx(1 - observed / expected)
    assert actual.alpha_interval[0] < actual.alpha < actual.alpha_interval[1]


def test_anonymous_votes_give_the_same_alpha():
    rows = build_observer_votes().to_frame()
    actual = fc.agreement(fc.Votes(rows["item"], None, rows["label"]))
    assert actual.alphas == pytest.approx({"nominal": 0.743, "ordinal": 0.815}, abs=5e-4)
    with pytest.raises(ValueError, match="requires worker ids"):
        actual.pairs()


def test_each_question_has_its_own_row():
    rows = build_observer_votes().to_frame().rename(columns={"label": "size"})
    actual = fc.agreement(rows.assign(big=rows["size"] > 2), label=["size", "big"])
    assert actual.table()["question"].tolist() == ["size", "big"]
    assert actual.table()["alpha"][0] == actual["size"].alpha == pytest.approx(0.743, abs=5e-4)
    assert actual.by_class()["question"].tolist() == ["size"] * 5 + ["big"] * 2


def test_pair_limit_raises(monkeypatch):
    monkeypatch.setattr("fastcrowd.analysis.agreement.kappa.MAX_PAIRS", 100)
    actual = fc.agreement(fc.Votes([0] * 50, range(50), [0, 1] * 25))
    with pytest.raises(ValueError, match=r"over 100 pairs.*raise min_items"):
        actual.pairs(min_items=1)


@pytest.mark.parametrize("grades", [list("edcba"), [1, 2, 3, 4, 5], [0, 1, 10, 20, 100]])
@pytest.mark.parametrize("declaration", ["categorical", "classes", "order"])
def test_weighted_kappas_count_declared_grades_without_votes(grades, declaration):
    metrics = pytest.importorskip("sklearn.metrics")
    ranks = np.random.default_rng(0).choice([0, 1, 4], (2, 60))
    ranks[1, :30] = ranks[0, :30]
    workers, items = np.indices(ranks.shape).reshape(2, -1)
    labels = [grades[rank] for rank in ranks.ravel()]
    if declaration == "categorical":
        labels = pd.Categorical(labels, grades, ordered=True)
    options = {"classes": grades, "scale": "ordinal"} if declaration == "classes" else {}
    frame = pd.DataFrame({"item": items, "worker": workers, "label": labels})
    votes = fc.Votes.from_frame(frame, **options)
    expected = [
        metrics.cohen_kappa_score(*ranks, labels=range(5), weights=weights)
        for weights in ("linear", "quadratic")
    ]
    for source in votes, fc.aggregate(votes, "majority"):
        table = fc.agreement(source, order=grades if declaration == "order" else None).pairs()
        assert table.loc[0, ["linear_kappa", "quadratic_kappa"]].tolist() == pytest.approx(expected)
