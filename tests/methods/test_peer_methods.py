"""Weighted majority, BWA, EBCC, MACE, GLAD and M-MSR against their formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

import fastcrowd as fc
from fastcrowd.methods.confusion import glad, mace
from fastcrowd.methods.scores import SparseProba
from fastcrowd.methods.voting import bwa, mmsr
from fastcrowd.simulation import simulate_rows
from tests.support import naive_peers as naive
from tests.support.data import (
    build_votes,
    generate_irregular_rows,
    get_real_data_path,
    list_suite_datasets,
    load_real_dataset,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(params=[(2, {}), (4, {}), (3, {0: 2, 3: 0, 7: 1})], ids=["two", "four", "gold"])
def case(request):
    """Votes with repeats, their dense form, and gold for items whose id is their position."""
    n_classes, gold = request.param
    rows = generate_irregular_rows(n_classes, n_classes)
    rows += rows[::9]
    return build_votes(rows, repeats="keep", gold=gold), naive.to_dense(rows), gold


def get_worker_column(result, name):
    return result.fit_output.worker_columns[name]


@pytest.mark.parametrize(("iterations", "n_updates"), [(None, 1), (4, 3), ("converge", 50)])
def test_agreement_weights_match_oracle(case, iterations, n_updates):
    votes, y, gold = case
    result = fc.aggregate(votes, fc.WeightedMajority(iterations=iterations))
    weights = naive.fit_agreement_weights(y, gold, n_updates)
    scores = np.einsum("u,iul->il", weights, y)
    assert_allclose(get_worker_column(result, "weight"), weights)
    assert_allclose(
        result.proba, naive.apply_gold(scores / scores.sum(axis=1, keepdims=True), gold)
    )


def test_gold_weight_defaults_to_crowd_accuracy():
    votes = build_votes([(0, "a", 1), (0, "b", 0), (1, "a", 0), (1, "b", 0), (2, "c", 1)])
    for default, expected in (None, 0.75), (0.1, 0.1):
        method = fc.WeightedMajority(weights="gold", default_weight=default)
        result = fc.aggregate(votes, method, gold={0: 1, 1: 0})
        assert get_worker_column(result, "weight").tolist() == [1, 0.5, expected]


def test_zero_and_negative_weights():
    votes = build_votes([(0, "a", "x"), (0, "b", "y"), (1, "b", "x"), (2, "c", "y")])
    result = fc.aggregate(votes, fc.WeightedMajority(weights=pd.Series({"a": 1, "b": -1, "c": 0})))
    assert result.labels.tolist() == ["x", "y", "y"]
    assert result.proba.tolist() == [[1, 0], [0, 1], [0, 1]]


def test_bwa_matches_oracle(case):
    votes, y, gold = case
    result = fc.aggregate(votes, fc.BWA(iterations=6, worker_strength=7, item_strength=2))
    assert_allclose(result.proba, naive.fit_bwa(y, gold, 5, 7, 2))


@pytest.mark.parametrize("variational", [True, False])
def test_mace_matches_oracle(case, variational):
    votes, y, gold = case
    options = {"variational": variational, "competence_prior": (0.7, 0.4), "strategy_prior": 2}
    result = fc.aggregate(votes, fc.MACE(iterations=6, **options))
    assert_allclose(result.proba, naive.fit_mace(y, gold, 5, **options)[0])


def test_mace_selects_start_with_highest_likelihood(case):
    votes, y, gold = case
    method = fc.MACE(iterations=3, starts=6, seed=1)
    starts = [0.5, *(rng.uniform(0.2, 0.8, y.shape[1]) for rng in method.spawn_generators()[1:])]
    fits = [naive.fit_mace(y, gold, 2, True, (0.5, 0.5), 10, start) for start in starts]
    assert_allclose(fc.aggregate(votes, method).proba, max(fits, key=lambda fit: fit[1])[0])


@pytest.mark.parametrize("gold", [{}, {0: 2, 3: 0, 7: 1}])
@pytest.mark.parametrize(
    ("method", "module", "limit"),
    [
        (fc.MACE(iterations=4, starts=4), mace, "MAX_DENSE_CLASSES"),
        (fc.GLAD(iterations=8), glad, "MAX_DENSE_CLASSES"),
        (
            fc.GLAD(iterations=2, ability_means=dict.fromkeys(range(9), -9)),
            glad,
            "MAX_DENSE_CLASSES",
        ),
        (fc.BWA(iterations=1), bwa, "_MIN_SPARSE_GAIN"),
        (fc.BWA(iterations=8), bwa, "_MIN_SPARSE_GAIN"),
    ],
)
def test_sparse_fit_matches_dense_fit(method, module, limit, gold, monkeypatch):
    frame, _ = simulate_rows(1_500, 30, 4, n_classes=300)
    frame["label"] *= (frame["item"] % 4 > 0) | (frame["worker"] % 3 == 0)  # A frequent class.
    votes = fc.Votes(frame["item"], frame["worker"], frame["label"], gold=gold)
    result = fc.aggregate(votes, method)
    assert isinstance(result.run.scores, SparseProba)
    monkeypatch.setattr(module, limit, 1_000)
    expected = fc.aggregate(votes, method)
    assert isinstance(expected.run.scores, np.ndarray)
    assert_allclose(result.proba, expected.proba, atol=1e-5 if module is bwa else 1e-12)
    assert_allclose(result.confidence, result.proba.max(axis=1))
    assert result.labels.tolist() == expected.labels.tolist()
    assert result.tied.tolist() == expected.tied.tolist()


def test_mace_identifies_spammer_and_strategy():
    rows = [(i, w, 2 if w == 3 else i % 3) for i in range(300) for w in range(4)]
    result = fc.aggregate(build_votes(rows), "mace")
    assert get_worker_column(result, "competence").round().tolist() == [1, 1, 1, 0]
    assert_allclose(result.parameters["strategy"][3], [0.03, 0.03, 0.94], atol=0.01)


def test_ebcc_selects_start_with_highest_bound(case):
    votes, y, gold = case
    method = fc.EBCC(iterations=5, subtypes=3, starts=4)
    splits = [rng.dirichlet(np.ones(3), y.shape[::2]) for rng in method.spawn_generators()]
    beliefs, bounds = zip(*(naive.fit_ebcc(y, gold, 4, split) for split in splits), strict=True)
    result = fc.aggregate(votes, method)
    assert_allclose(result.proba, beliefs[np.argmax(bounds)], atol=1e-9)

    fit = method.start(result.graph)
    for _ in range(4):
        fit.step()
    assert_allclose(
        np.diff([start.compute_objective() for start in fit.starts]), np.diff(bounds), atol=1e-6
    )


def test_glad_converges_to_posterior_mode(case):
    votes, y, gold = case
    n_items, n_workers, size = y.shape
    class_prior, means = np.arange(1.0, size + 1), np.ones(n_workers + n_items)
    means[[2, n_workers + 5]] = -1, 0
    priors = {"ability_means": {2: -1}, "easiness_means": {5: 0}}

    def fit_glad(iterations):
        method = fc.GLAD(
            iterations=iterations,
            class_prior=dict(enumerate(class_prior)),
            tolerance=1e-9,
            **priors,
        )
        result = fc.aggregate(votes, method)
        return result.proba, np.append(
            get_worker_column(result, "ability"), result.item_table()["easiness"]
        )

    def evaluate_oracle(point):
        return naive.evaluate_glad(
            y, gold, point[:n_workers], point[n_workers:], class_prior, means
        )

    assert (np.diff([evaluate_oracle(fit_glad(count)[1])[1] for count in range(1, 12)]) > 0).all()
    proba, mode = fit_glad("converge")
    assert_allclose(proba, evaluate_oracle(mode)[0])
    assert_allclose(approx_fprime(mode, lambda point: evaluate_oracle(point)[1]), 0, atol=1e-4)


def test_partner_agreement_matches_oracle(case):
    votes, y, _ = case
    (partners, agreement), (pairs, matches) = (
        mmsr.compute_partner_agreement(votes.graph),
        naive.count_overlaps(y),
    )
    actual = np.full(pairs.shape, -1.0)
    actual[partners.rows, partners.edges] = agreement
    assert len(agreement) == np.count_nonzero(pairs)
    assert_allclose(actual, np.where(pairs, matches / np.maximum(pairs, 1), -1))


@pytest.mark.parametrize("size", [33, 34, 35, 500])
def test_high_degree_item_samples_symmetric_partners(monkeypatch, size):
    monkeypatch.setattr(mmsr, "_MAX_COMPARISONS", 0)
    partners, _ = mmsr.compute_partner_agreement(
        build_votes([(0, w, w % 2) for w in range(size)]).graph
    )
    pairs = set(zip(partners.rows.tolist(), partners.edges.tolist(), strict=True))
    assert set(partners.degrees) == {32}
    assert pairs == {pair[::-1] for pair in pairs}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("trim", "expected"), [(0, 0), (2, 2), (None, 6), (40, 40)])
def test_mmsr_matches_oracle(n_classes, trim, expected):
    frame, _ = simulate_rows(400, 15, 8, graph="regular", n_classes=n_classes)
    result = fc.aggregate(frame, fc.MMSR(iterations=4, trim=trim, seed=3))
    first = np.random.default_rng(3).random((2, 15))
    sizes = naive.fit_mmsr(naive.to_dense(frame.to_numpy()), 3, expected, *first)
    skills = np.clip(
        np.sign(get_worker_column(result, "skill")) * sizes, 0.05 - 1 / (n_classes - 1), 0.95
    )
    assert_allclose(get_worker_column(result, "skill"), skills)
    accuracy = (1 + (n_classes - 1) * skills) / n_classes
    assert_allclose(
        get_worker_column(result, "weight"), np.log((n_classes - 1) * accuracy / (1 - accuracy))
    )


@pytest.mark.parametrize(("n_adversaries", "n_gold"), [(4, 0), (8, 10)])
def test_mmsr_gives_adversaries_negative_skill(n_adversaries, n_gold):
    crowd = [0.1] * n_adversaries + [0.8] * (12 - n_adversaries)
    votes, truth = fc.simulate(600, 12, 7, graph="regular", crowd=crowd)
    result = fc.aggregate(votes, "mmsr", gold=truth[:n_gold])
    assert_allclose(get_worker_column(result, "skill"), 2 * np.array(crowd) - 1, atol=0.12)
    assert fc.evaluate(result, truth).accuracy > 0.95


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (fc.WeightedMajority, {"weights": "skill"}, "'agreement', 'gold'"),
        (fc.WeightedMajority, {"weights": "gold"}, "pass gold="),
        (fc.WeightedMajority, {"weights": {0: 1}}, "lacks .* set default_weight"),
        (fc.WeightedMajority, {"weights": {0: np.nan}}, "each value in weights"),
        (fc.BWA, {"worker_strength": 0}, "worker_strength must be at least"),
        (fc.EBCC, {"subtypes": 0}, "subtypes must be at least 1"),
        (fc.MACE, {"starts": 0}, "starts must be at least 1"),
        (fc.GLAD, {"class_prior": {0: 1}}, "a proportion for each"),
        (fc.GLAD, {"easiness_means": {0: 1e3}}, "at most 20"),
        (fc.MMSR, {"trim": -1}, "trim must be at least 0"),
    ],
)
def test_invalid_parameter_is_named_in_error(method, options, message):
    with pytest.raises(ValueError, match=message):
        fc.aggregate(build_votes(generate_irregular_rows(0)), method(**options))


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("bwa", "BWA"),
        ("mace", "crowd-kit MACE"),
        pytest.param("ebcc", "EBCC", marks=pytest.mark.slow),
    ],
)
def test_as_accurate_as_other_implementations(name, peer):
    scores = pd.read_csv(get_real_data_path("peer-scores.csv")).query(f"method == {peer!r}")
    sets = (load_real_dataset(set_name, "keep") for set_name in list_suite_datasets())
    accuracy = np.mean([fc.evaluate(fc.aggregate(v, name), truth).accuracy for v, truth in sets])
    assert accuracy > scores.set_index("name")["accuracy"][list_suite_datasets()].mean() - 0.005
