"""The distractor model against a dense oracle, and on simulated quizzes."""

import numpy as np
import pytest
from scipy.special import gammaln, softmax

import fastcrowd as fc
from fastcrowd.methods.confusion import distractor
from fastcrowd.methods.confusion.distractor import Distractor


def simulate_quiz(seed, n_classes=4, n_items=25, n_workers=60):
    """Return items × workers, and the truth. A sixth are experts; the rest favour a distractor."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_items)
    skills = np.where(np.arange(n_workers) < n_workers // 6, 0.9, 0.05)
    guess_proba = rng.dirichlet(np.full(n_classes, 0.7), n_items)
    guesses = np.array([rng.choice(n_classes, n_workers, p=proba) for proba in guess_proba])
    return np.where(rng.random(guesses.shape) < skills, truth[:, None], guesses), truth


def fit_oracle(labels, n_classes, concentration, n_passes, gold):
    """Return the posteriors and skills of the first start, for a complete matrix of labels."""
    y, (n_items, n_workers) = np.eye(n_classes)[labels], labels.shape
    biases = (y.sum(axis=0) - 1 + 6) / ((n_items - 1) * y.mean(axis=(0, 1)) + 6)
    counts = y.sum(axis=1)
    top = counts.max(axis=1, keepdims=True)
    known = np.einsum("iuk,ik->iu", y, counts / top * (1 - n_workers / n_classes / top) / 2)
    shapes, total = counts + concentration / n_classes, n_workers + concentration
    for _ in range(n_passes):
        n_known = known.sum(axis=0) + 5 * (known.sum() + 1) / (known.size + 2)
        skills = ((n_known - known) / (n_items + 4)).clip(1e-3, 0.999)
        odds = skills / (1 - skills) / np.einsum("iuk,uk->iu", y, biases)
        known = skills
        for _ in range(500):
            by_class = np.einsum("iuk,iu->ik", y, known)
            guesses = (shapes - by_class) / (total - by_class)
            known = odds / (odds + np.einsum("iuk,ik->iu", y, guesses))
        bound = -np.einsum("iuk,iu->ik", y, np.log1p(-known)) + by_class * np.log(guesses)
        bound += gammaln(shapes - by_class) - gammaln(shapes) - gammaln(total - by_class)
        posteriors = softmax(bound, axis=1)
        posteriors[list(gold)] = np.eye(n_classes)[list(gold.values())]
        known = known * np.einsum("iuk,ik->iu", y, posteriors)
    return posteriors, n_known / (n_items + 5)


@pytest.mark.parametrize(("n_classes", "gold"), [(2, {}), (4, {}), (3, {0: 1, 4: 2})])
def test_matches_oracle(n_classes, gold, monkeypatch):
    monkeypatch.setattr(distractor, "_MIN_CONFIDENCE", 0)  # No second start.
    labels, _ = simulate_quiz(0, n_classes, 15, 12)
    method = Distractor(concentration=2, max_passes=4)
    result = fc.aggregate(fc.Votes.from_wide(labels, scale="nominal"), method, gold=gold)
    posteriors, skills = fit_oracle(labels, n_classes, 2, 4, gold)
    posteriors *= np.eye(n_classes)[labels].sum(axis=1) + 0.5
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    # The kernel stops its inner iteration at a relative change of 1%.
    np.testing.assert_allclose(result.proba, posteriors, atol=2e-3)
    np.testing.assert_allclose(result.worker_table()["skill"], skills, atol=2e-3)


def test_experts_outvote_a_misled_majority():
    accuracies = []
    for seed in range(10):
        labels, truth = simulate_quiz(seed)
        votes = fc.Votes.from_wide(labels, scale="nominal")
        results = [fc.aggregate(votes, name) for name in ("majority", "distractor")]
        accuracies.append([np.mean(result.labels == truth) for result in results])
    majority_accuracy, accuracy = np.mean(accuracies, axis=0)
    assert majority_accuracy < 0.6 and accuracy > 0.95


def test_second_start_helps_when_the_majority_is_mostly_incorrect(monkeypatch):
    def measure_accuracy(seed):
        rng = np.random.default_rng(seed)
        truth = rng.integers(2, size=(40, 1))
        guesses = truth ^ (rng.random((40, 50)) < rng.beta(2, 1.5, (40, 1)))
        labels = np.where(rng.random((40, 50)) < [0.95] * 8 + [0] * 42, truth, guesses)
        result = fc.aggregate(fc.Votes.from_wide(labels, scale="nominal"), "distractor")
        return np.mean(result.labels == truth.ravel())

    two_starts = np.mean([measure_accuracy(seed) for seed in range(10)])
    monkeypatch.setattr(distractor, "_MIN_CONFIDENCE", 0)
    assert two_starts > np.mean([measure_accuracy(seed) for seed in range(10)]) + 0.2


@pytest.mark.parametrize("name", ["concentration", "max_passes"])
def test_parameters_are_validated(name):
    with pytest.raises(ValueError, match=f"{name} must be at least"):
        Distractor(**{name: 0})
