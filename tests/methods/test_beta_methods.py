"""Harmonic, BSP and BP against their oracles."""

import numpy as np
import pytest
from scipy import stats

import fastcrowd as fc
from tests.support import naive
from tests.support.data import build_votes, generate_irregular_rows

INFORMATIVE_PRIORS = {
    "delta": 0.5,
    "item_prior": (2.5, 0.7),
    "item_priors": {3: (1, 9), 0: (0.5, 0.5)},
    "worker_priors": {0: (30, 2.5), 4: (1, 3)},
}
GOLD = {0: 1, 5: 0, 1020: 1}

parametrize_priors = pytest.mark.parametrize(
    ("priors", "gold"), [({}, {}), (INFORMATIVE_PRIORS, GOLD)]
)
parametrize_self_influence = pytest.mark.parametrize("self_influence", [False, True])


@parametrize_priors
@parametrize_self_influence
@pytest.mark.parametrize("iterations", [1, 2, 6])
def test_harmonic_matches_oracle(priors, gold, self_influence, iterations):
    method = fc.Harmonic(iterations=iterations, self_influence=self_influence, **priors)
    for seed in range(3):
        rows = generate_irregular_rows(seed)
        items, (workers,) = naive.fit_beta_beliefs(naive.update_harmonic_beta, rows, method, gold)
        result = fc.aggregate(build_votes(rows), method, gold=gold)
        np.testing.assert_allclose(result.item_beta, items, rtol=1e-10)
        np.testing.assert_allclose(result.worker_beta, workers, rtol=1e-10)


@parametrize_priors
@parametrize_self_influence
@pytest.mark.parametrize("two_coin", [False, True])
def test_bsp_matches_oracle_with_both_evaluators(priors, gold, self_influence, two_coin):
    rows = generate_irregular_rows(two_coin + self_influence, n_items=16)
    options = {"iterations": 3, "self_influence": self_influence, "two_coin": two_coin, **priors}
    items, coins = naive.fit_beta_beliefs(naive.update_bsp_beta, rows, fc.BSP(**options), gold)
    for evaluator in "quadrature", "expansion":
        result = fc.aggregate(build_votes(rows), fc.BSP(evaluator=evaluator, **options), gold=gold)
        np.testing.assert_allclose(result.item_beta, items, rtol=1e-9)
        workers = result.worker_table().filter(regex="^(alpha|beta)")
        np.testing.assert_allclose(workers, np.hstack(coins), rtol=1e-9)


def test_evaluators_agree_on_high_degree_nodes():
    votes, _ = fc.simulate(600, 40)
    assert votes.graph.worker_degrees.max() > 100
    fast, slow = (fc.aggregate(votes, fc.BSP(evaluator=e)) for e in ("quadrature", "expansion"))
    np.testing.assert_allclose(fast.item_beta, slow.item_beta, rtol=1e-9)
    np.testing.assert_allclose(fast.worker_beta, slow.worker_beta, rtol=1e-8)


@pytest.mark.parametrize("name", ["harmonic", "bsp"])
def test_proba_is_beta_mass_above_half(name):
    result = fc.aggregate(build_votes(generate_irregular_rows(0)), name)
    np.testing.assert_allclose(result.proba[:, 1], stats.beta(*result.item_beta.T).sf(0.5))


@pytest.mark.parametrize("method", [fc.Harmonic, fc.BSP])
def test_item_prior_applies_to_positive_class(method):
    votes = fc.Votes([0, 0], [0, 1], ["ham", "spam"])
    skewed_method = method(item_prior=(3, 1))
    assert fc.aggregate(votes, skewed_method).labels.tolist() == ["spam"]
    result = fc.aggregate(votes, skewed_method, positive="ham")
    assert result.labels.tolist() == ["ham"]
    assert result.proba[0, 0] > 0.5
    assert result.item_beta[0, 0] > result.item_beta[0, 1]
    assert fc.aggregate(votes, method(), positive="ham").labels.tolist() == ["ham"]  # A tie.


@pytest.mark.parametrize("prior", [(1, 1), (2, 1), (3.5, 0.6)])
@pytest.mark.parametrize("gold", [{}, GOLD])
def test_bp_matches_oracle(prior, gold):
    rows = generate_irregular_rows(1, n_items=16)
    rows += [(0, worker, worker % 3 > 0) for worker in range(100, 130)]
    rows = [(item, worker, int(label)) for item, worker, label in rows]
    method = fc.BP(iterations=3, worker_prior=prior, positive_share=0.4)
    result = fc.aggregate(build_votes(rows), method, gold=gold)
    expected = naive.propagate_beliefs(rows, 3, prior, 0.4, gold)
    np.testing.assert_allclose(result.proba[:, 1], expected, atol=1e-10)


@pytest.mark.parametrize("prior", [(1, 1), (2, 1), (0.7, 0.3)])
@pytest.mark.parametrize("seed", range(3))
def test_bp_is_exact_on_trees(prior, seed):
    rng = np.random.default_rng(seed)
    rows, n_items = [(0, 0, 1)], 1
    for node in range(1, 20):
        item, worker, _ = rows[rng.integers(len(rows))]
        adds_item = n_items < 9 and node % 2
        rows.append((n_items, worker, 0) if adds_item else (item, node, int(rng.integers(2))))
        n_items += adds_item
    method = fc.BP(iterations="converge", tolerance=1e-13, worker_prior=prior, positive_share=0.3)
    result = fc.aggregate(build_votes(rows), method)
    np.testing.assert_allclose(result.proba[:, 1], naive.enumerate_marginals(rows, prior, 0.3))


def test_completed_default_schedule_counts_as_converged():
    votes = build_votes(generate_irregular_rows(0))
    result = fc.aggregate(votes, fc.Harmonic())
    assert result.converged
    assert not fc.aggregate(votes, fc.Harmonic(iterations=result.iterations)).converged
