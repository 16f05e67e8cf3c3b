"""BSP's two evaluators against references in high precision."""

import numpy as np
import pytest

from fastcrowd.graph import CSR
from fastcrowd.graph.csr import build_indptr
from fastcrowd.methods.message_passing.moments import Beliefs
from tests.support.naive import compute_exact_moments

SLOPE_GENERATORS = {
    "weak": lambda rng, m: rng.uniform(-0.01, 0.012, m),
    "mixed": lambda rng, m: rng.uniform(-0.6, 1, m),
    "strong": lambda rng, m: rng.choice([-0.999, 0.99, 0.999], m),
    "unanimous": lambda rng, m: rng.uniform(0.3, 1, m),
    "negative": lambda rng, m: -rng.uniform(0.9, 1, m),
    "gold": lambda rng, m: np.sort(rng.choice([-1.0, 1.0], m, p=[0.3, 0.7])),
    "gold, all correct": lambda rng, m: np.ones(m),
    "gold, one incorrect": lambda rng, m: np.where(np.arange(m), 1.0, -1.0),
    "zero": lambda rng, m: np.zeros(m),
}
PRIORS = [(1, 1), (4, 1), (1.001, 1), (0.5, 0.5), (0.03, 0.01), (2.5, 1e-3), (9.5, 8.2), (900, 3.3)]


def compute_reference(prior, slopes):
    """Return the mean and variance of z, and the means without the first and the last factor.

    It is a brute-force tanh-sinh sum in extended precision, over thousands of points.
    """
    step = min(0.02, 0.25 / np.sqrt(len(slopes) + sum(prior)))
    t = np.arange(-int(11 / step), int(11 / step), dtype=np.longdouble) * step
    log_y, log_complement = (-np.logaddexp(0, sign * np.pi * np.sinh(t)) for sign in (-1, 1))
    y, complement = np.exp(log_y), np.exp(log_complement)

    def compute_log_product(factors):
        chunks = np.array_split(factors.astype(np.longdouble)[:, None], len(factors) // 50 + 1)
        with np.errstate(divide="ignore"):
            return sum(np.log(((1 + s) * y + (1 - s) * complement).prod(axis=0)) for s in chunks)

    def compute_moments(logs):
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        mean = weights @ (y - complement)
        return float(mean), float(weights @ (y - complement - mean) ** 2)

    middle = (
        prior[0] * log_y
        + prior[1] * log_complement
        + np.log(np.cosh(t))
        + compute_log_product(slopes[1:-1])
    )
    first, last = compute_log_product(slopes[:1]), compute_log_product(slopes[1:][-1:])
    without_last = middle + first if len(slopes) > 1 else middle
    return (
        *compute_moments(middle + first + last),
        compute_moments(middle + last)[0],
        compute_moments(without_last)[0],
    )


def evaluate_row(prior, slopes, evaluator):
    edges = np.arange(1, 2 * len(slopes), 2, np.uint32)
    csr = CSR(build_indptr(np.array([len(slopes)])), edges, 1, len(slopes))
    beliefs, left_out = Beliefs(csr, np.array([prior], float), evaluator), slopes.copy()
    beliefs.update(left_out, leave_out=True)
    return beliefs.means[0], beliefs.variances[0], left_out


def check_evaluators(prior, slopes, evaluators):
    mean, variance, *ends = compute_reference(prior, slopes)
    outputs = [evaluate_row(prior, slopes, evaluator) for evaluator in evaluators]
    for actual_mean, actual_variance, left_out in outputs:
        context = f"degree {len(slopes)}, prior {prior}"
        assert actual_mean == pytest.approx(mean, abs=1e-9), context
        assert actual_variance == pytest.approx(variance, rel=1e-6), context
        assert left_out[[0, -1]] == pytest.approx(ends, abs=1e-9), context
        assert np.abs(left_out - outputs[0][2]).max() < 1e-9, context


@pytest.mark.parametrize("kind", SLOPE_GENERATORS)
def test_reference_matches_exact_arithmetic(kind):
    slopes = SLOPE_GENERATORS[kind](np.random.default_rng(0), 90)
    for prior in PRIORS[3::2]:
        mean, variance, without_first, _ = compute_reference(prior, slopes)
        exact = compute_exact_moments(prior, slopes)
        assert (mean, variance) == pytest.approx((2 * exact[0] - 1, 4 * exact[1]), abs=1e-13)
        assert without_first == pytest.approx(
            2 * compute_exact_moments(prior, slopes[1:])[0] - 1, abs=1e-13
        )


@pytest.mark.parametrize("kind", SLOPE_GENERATORS)
def test_every_degree_to_200(kind):
    rng = np.random.default_rng(0)
    for degree in range(1, 201):
        check_evaluators(
            PRIORS[degree % len(PRIORS)],
            SLOPE_GENERATORS[kind](rng, degree),
            ["quadrature", "expansion"],
        )


@pytest.mark.parametrize("kind", SLOPE_GENERATORS)
@pytest.mark.parametrize("degree", [78, 320, 1_000])
def test_windows_under_every_prior(kind, degree):
    slopes = SLOPE_GENERATORS[kind](np.random.default_rng(degree), degree)
    for prior in PRIORS:
        check_evaluators(prior, slopes, ["quadrature"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", SLOPE_GENERATORS)
@pytest.mark.parametrize("degree", [1_000, 3_000, 10_000, 30_000])
def test_high_degrees(kind, degree):
    slopes = SLOPE_GENERATORS[kind](np.random.default_rng(degree), degree)
    check_evaluators((4, 1), slopes, ["quadrature", "expansion"])
    check_evaluators((1.001, 0.5), slopes, ["quadrature"])


def test_gold_votes_give_the_conjugate_beta_at_any_degree():
    for n_correct, n_incorrect in (30_000, 0), (29_999, 1), (15_000, 15_000), (0, 1_000_000):
        slopes = np.repeat([1.0, -1.0], [n_correct, n_incorrect])
        mean, _, left_out = evaluate_row((4, 1), slopes, "quadrature")
        difference, total = 3 + n_correct - n_incorrect, 5 + n_correct + n_incorrect
        assert mean == pytest.approx(difference / total, abs=1e-10)
        np.testing.assert_allclose(
            left_out, (difference - slopes) / (total - 1), atol=1e-10, rtol=0
        )


def test_extreme_priors_stay_accurate():
    rng = np.random.default_rng(0)
    for _ in range(400):
        prior = rng.choice([1e-3, 0.3, 1, 7.9, 9.1, 1e4, 1e9], 2)
        slopes = SLOPE_GENERATORS[rng.choice(list(SLOPE_GENERATORS))](
            rng, rng.choice([0, 1, 5, 30, 77, 78, 150])
        )
        fast, slow = (evaluate_row(prior, slopes, name) for name in ("quadrature", "expansion"))
        context = f"degree {len(slopes)}, prior {prior}"
        assert fast[1] > 0, context
        assert fast[0] == pytest.approx(slow[0], abs=1e-9), context
        np.testing.assert_allclose(fast[2], slow[2], atol=1e-9, rtol=0, err_msg=context)


def test_rows_in_one_batch_keep_their_own_priors_and_signs():
    rng = np.random.default_rng(0)
    degrees = rng.choice([0, 1, 3, 5, 6, 30, 90], 120)
    priors, slopes = np.array(PRIORS)[rng.integers(0, 8, 120)], rng.uniform(-1, 1, degrees.sum())
    edges = rng.permutation(len(slopes)) << 1 | rng.integers(0, 2, len(slopes))
    csr = CSR(build_indptr(degrees), edges.astype(np.uint32), 1, len(slopes))
    beliefs, messages = Beliefs(csr, priors), slopes.copy()
    beliefs.update(messages, leave_out=True)
    for row, row_edges in enumerate(np.split(edges, csr.indptr[1:-1])):
        indices, signs = row_edges >> 1, 2 * (row_edges & 1) - 1
        mean, _, left_out = evaluate_row(priors[row], signs * slopes[indices], "expansion")
        assert beliefs.means[row] == pytest.approx(mean, abs=1e-9)
        np.testing.assert_allclose(signs * messages[indices], left_out, atol=1e-9, rtol=0)
