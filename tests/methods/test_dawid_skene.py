from dataclasses import replace

import numpy as np
import pytest
from scipy.special import gammaln, xlogy

import fastcrowd as fc
from fastcrowd._runtime import jit
from fastcrowd.methods.confusion import pooling, posteriors
from fastcrowd.methods.voting.majority import apply_gold
from fastcrowd.simulation import simulate_rows
from tests.support import naive
from tests.support.data import build_votes, generate_irregular_rows

parametrize_one_coin = pytest.mark.parametrize("one_coin", [False, True])
parametrize_class_count = pytest.mark.parametrize("n_classes", [2, 5])


@parametrize_one_coin
@parametrize_class_count
@pytest.mark.parametrize("estimate", ["mean", "mode", "variational"])
@pytest.mark.parametrize("gold", [{}, {0: 1, 7: 0}])
def test_matches_oracle(one_coin, n_classes, estimate, gold):
    rows, shapes = generate_irregular_rows(n_classes, n_classes), (2.5, 1.25)
    method = fc.DawidSkene(iterations=6, one_coin=one_coin, estimate=estimate, worker_prior=shapes)
    result = fc.aggregate(build_votes(rows), method, gold=gold)
    beliefs, confusion, prior = naive.fit_dawid_skene(
        rows, n_classes, 6, shapes, one_coin, estimate, gold
    )
    np.testing.assert_allclose(result.proba, beliefs, atol=1e-9)
    np.testing.assert_allclose(result.parameters["confusion"], confusion, atol=1e-9)
    np.testing.assert_allclose(result.parameters["confusion"][3], confusion[3], atol=1e-9)
    np.testing.assert_allclose(result.parameters["class_prior"], prior, atol=1e-9)


@parametrize_one_coin
@parametrize_class_count
@pytest.mark.parametrize("estimate", ["mean", "mode"])
def test_pooled_singletons_match_oracle(one_coin, n_classes, estimate, monkeypatch):
    rng, rows = np.random.default_rng(0), generate_irregular_rows(n_classes, n_classes)
    rows += [
        (rng.integers(30), 1_000 + singleton, rng.integers(n_classes))
        for singleton in range(2 * len(rows))
    ]
    votes, gold = build_votes(rows), {0: 1}
    assert pooling.has_many_singletons(votes.graph)
    method = fc.DawidSkene(iterations=6, one_coin=one_coin, estimate=estimate, worker_prior=(3, 2))
    result = fc.aggregate(votes, method, gold=gold)
    beliefs, confusion, _ = naive.fit_dawid_skene(
        rows, n_classes, 6, (3, 2), one_coin, estimate, gold
    )
    np.testing.assert_allclose(result.proba, beliefs, atol=1e-9)
    np.testing.assert_allclose(result.parameters["confusion"], confusion, atol=1e-9)
    np.testing.assert_allclose(result.model.predict(votes).proba[1:], beliefs[1:], atol=1e-9)

    method = fc.DawidSkene(one_coin=one_coin, estimate=estimate)
    pooled = fc.aggregate(votes, method)
    monkeypatch.setattr(pooling, "_MIN_SINGLETON_PROPORTION", 1)
    unpooled = fc.aggregate(votes, method)
    assert pooled.iterations == unpooled.iterations
    np.testing.assert_allclose(pooled.proba, unpooled.proba, atol=1e-9)


def fit_iteration_counts(rows, **options):
    methods = [fc.DawidSkene(iterations=count, **options) for count in range(2, 25)]
    return [fc.aggregate(build_votes(rows), method) for method in methods]


@parametrize_one_coin
@parametrize_class_count
def test_em_objective_is_nondecreasing(one_coin, n_classes):
    rows, objectives = generate_irregular_rows(1, n_classes), []
    for result in fit_iteration_counts(
        rows, one_coin=one_coin, estimate="mode", worker_prior=(3, 2)
    ):
        pi, proportions = (
            np.asarray(result.parameters["confusion"]),
            result.parameters["class_prior"],
        )
        joint = np.tile(proportions, (len(result.items), 1))
        for item, worker, label in rows:
            joint[result.items == item] *= pi[result.workers == worker][0, :, label]
        if one_coin:
            prior = (2 * np.log(pi[:, 0, 0]) + np.log(1 - pi[:, 0, 0])).sum()
        else:
            prior = ((1 + np.eye(n_classes)) * np.log(pi)).sum() + np.log(proportions).sum()
        objectives.append(np.log(joint.sum(axis=1)).sum() + prior)
    assert np.diff(objectives).min() > -1e-9
    assert objectives[-1] > objectives[0]


@parametrize_one_coin
@parametrize_class_count
def test_variational_bound_is_nondecreasing(one_coin, n_classes):
    rows, bounds = generate_irregular_rows(1, n_classes), []
    options = {"estimate": "variational", "worker_prior": (3, 2), "class_prior": "uniform"}
    for result in fit_iteration_counts(rows, one_coin=one_coin, **options):
        # With the workers' factors at their optimum, the bound is the log of their normalisers.
        shapes = naive.compute_dirichlet_shapes(rows, result.proba, (3, 2), one_coin)
        bound = gammaln(shapes).sum() - gammaln(shapes.sum(axis=-1)).sum()
        bound -= shapes[:, 1].sum() * np.log(n_classes - 1) if one_coin else 0
        bounds.append(bound - xlogy(result.proba, result.proba).sum())
    assert np.diff(bounds).min() > -1e-9
    assert bounds[-1] > bounds[0]


@pytest.mark.parametrize("name", ["dawid-skene", "em", "amf", "mean-field"])
def test_single_vote_accuracy_is_smoothed(name):
    result = fc.aggregate(build_votes([*generate_irregular_rows(0), (0, 999, 1)]), name)
    assert result.parameters["confusion"][-1].max() < 0.9


@pytest.mark.parametrize("name", ["dawid-skene", "em", "amf", "mean-field"])
def test_high_degree_adversaries_do_not_swap_classes(name):
    rng = np.random.default_rng(0)
    rows = [(item, adversary, 1 - item % 2) for item in range(600) for adversary in (0, 1)]
    for item in range(600):
        honest = 2 + rng.choice(60, 3, replace=False)
        rows += [(item, int(worker), item % 2 ^ int(rng.random() < 0.3)) for worker in honest]
    result = fc.aggregate(build_votes(rows), name)
    assert (result.labels == result.items % 2).mean() > 0.95


def test_class_and_worker_priors_break_tie():
    votes = fc.Votes([0, 0], ["a", "b"], ["cat", "dog"])
    for expected_label, worker in ("cat", "a"), ("dog", "b"):
        proportions = {"cat": 1, "dog": 1} | {expected_label: 4}
        for options in {"class_prior": proportions}, {"worker_priors": {worker: (50, 1)}}:
            result = fc.aggregate(votes, fc.DawidSkene(**options))
            assert (result.labels[0], result.tied[0]) == (expected_label, False)


def test_cell_count_is_bounded_by_vote_count():
    votes, truth = fc.simulate(1_500, 3_000, graph="random", n_classes=300)
    result = fc.aggregate(votes, fc.DawidSkene(iterations=3))
    assert len(result.parameters["confusion"].by_cell[1]) <= votes.n_votes
    assert (result.labels == truth).mean() > 0.85


@pytest.mark.parametrize("smoothing", [0, 1])
def test_binary_kernel_matches_general_kernel(smoothing, monkeypatch):
    frame, truth = simulate_rows(400, 12, 4, crowd="spammer-hammer")
    frame["label"] = frame["label"].mask(frame["item"] == 9).astype("Int64")  # An item is empty.
    method = fc.DawidSkene(iterations=15, smoothing=smoothing)
    binary = fc.aggregate(frame, method, gold=truth[:5])
    monkeypatch.setattr(posteriors, "_MIN_SAFE_LENGTH", np.inf)
    general = fc.aggregate(frame, method, gold=truth[:5])
    np.testing.assert_allclose(binary.proba, general.proba, rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(binary.parameters["class_prior"], general.parameters["class_prior"])


@pytest.mark.parametrize(("n_classes", "degree"), [(3, 5), (10, 5), (5, 150)])
def test_unrolled_classes_match_loops(n_classes, degree, monkeypatch):
    votes, _ = fc.simulate(400, 200, degree, n_classes=n_classes)
    expected = fc.aggregate(votes, fc.DawidSkene(iterations=4))
    monkeypatch.setattr(posteriors, "_MIN_UNROLLED_VOTES", 0)
    result = fc.aggregate(votes, fc.DawidSkene(iterations=4))
    np.testing.assert_allclose(result.proba, expected.proba, atol=1e-12)


def test_sorting_items_by_majority_changes_no_count():
    votes, truth = fc.simulate(20_000, 800, 10, n_classes=17, graph="regular")
    graph = replace(votes.graph, gold=np.where(np.arange(20_000) % 7, -1, truth).astype(np.int32))
    fit = fc.DawidSkene().start(graph)
    fit.step()
    assert jit.exceeds_cache(fit.likelihoods)
    model = fit.likelihoods, fit.estimate_class_prior()
    counts = posteriors.compute_expected_counts(graph, fit.csrs, *model)
    proba = apply_gold(fit.compute_scores(), graph.gold)
    np.testing.assert_allclose(counts, posteriors.count_by_cell(graph, fit.csrs, proba), rtol=1e-10)
