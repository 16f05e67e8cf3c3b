"""`Auto`'s confusion model, against a slow and dense form of the equations in docs/auto.md."""

import numpy as np
import pytest
from scipy.special import gammaln, softmax

import fastcrowd as fc
from fastcrowd.methods.auto import constants
from fastcrowd.methods.auto.model import ConfusionModel
from fastcrowd.methods.candidates import find_candidates
from tests.support.designs import build_job, sample_classes, sample_votes


def compute_dense_posterior(graph, n_iterations):
    csr, n_classes = graph.by_item, graph.n_classes
    items, workers, labels = csr.rows, csr.neighbours, csr.labels.astype(int)
    votes, degrees = graph.build_label_table().toarray(), csr.degrees[:, None]
    posterior, label_proportions = votes / degrees, votes.sum(axis=0) / votes.sum()
    is_checked, offsets, previous_prior = csr.degrees[items] > 1, None, posterior.sum(axis=0) + 1
    for _ in range(n_iterations):
        counts = np.zeros((graph.n_workers, n_classes, n_classes))
        if offsets is None:
            np.add.at(counts, (workers, labels), posterior[items])
            offsets = compute_assignment_offsets(counts, posterior.mean(axis=0), items, workers)
            offsets += compute_urn_offsets(votes, label_proportions)
        counts[:] = 0
        np.add.at(counts, (workers, labels), posterior[items] * is_checked[:, None])
        correct = np.bincount(workers, posterior[items, labels] * is_checked)
        checked, pseudocount = np.bincount(workers, is_checked), constants.ACCURACY_PSEUDOCOUNT
        crowd = (correct.sum() + pseudocount * constants.INITIAL_ACCURACY) / (
            checked.sum() + pseudocount
        )
        accuracy = (correct + pseudocount * crowd) / (checked + pseudocount)
        means = [
            compute_prior_mean(*pair, label_proportions)
            for pair in zip(counts, accuracy, strict=True)
        ]
        prior = posterior.sum(axis=0) + 1
        logits, previous_prior = offsets + np.log(prior**2 / previous_prior), prior
        for item, worker, label in np.c_[items, workers, labels][is_checked]:
            count = (
                counts[worker, label]
                - posterior[item]
                + constants.ROW_PSEUDOCOUNT * means[worker][label]
            )
            total = counts[worker].sum(axis=0) - posterior[item] + constants.ROW_PSEUDOCOUNT
            logits[item] += np.log(count / total)
        posterior = softmax(np.where(votes > 0, logits, -np.inf), axis=1)
    return posterior


def compute_prior_mean(counts, accuracy, label_proportions):
    """Labels × classes, for one worker."""
    identity, used, total = np.eye(len(counts)), counts.sum(axis=1), counts.sum()
    errors = label_proportions[:, None] / (1 - label_proportions) * (1 - identity)
    unbiased = accuracy * identity + (1 - accuracy) * errors
    n_others = max(total - 1, 0)
    expected = unbiased @ counts.sum(axis=0) * n_others / max(total, 1)
    used_by_class = (used - identity).clip(0)  # The scored vote is left out.
    label_bias = ((used - 1).clip(0) + 1) / (expected + 1)
    class_bias = (used_by_class + 1) / (expected + 1)
    other_bias = ((n_others - used_by_class).clip(0) + 1) / (n_others - expected + 1)
    normalizer = accuracy * class_bias + (1 - accuracy) * other_bias
    return (unbiased * label_bias[:, None] / normalizer).clip(max=1)


def compute_assignment_offsets(counts, class_proportions, items, workers):
    seen, totals = counts.sum(axis=1), counts.sum(axis=(1, 2))
    is_shared = np.bincount(items)[items] > 1
    own = (np.bincount(workers, is_shared) / totals * len(set(items[is_shared])) / is_shared.sum())[
        :, None
    ]
    by_others = (seen - own * counts.sum(axis=2)).clip(0) / (1 - own)
    distance = np.square(by_others - totals[:, None] * class_proportions).sum(axis=1)
    chi_square = distance / totals / (1 - class_proportions @ class_proportions)
    specialization = chi_square**2 / (chi_square**2 + constants.SPECIALIZATION_SCALE**2)
    one_sidedness = np.exp(counts.sum(axis=2).max(axis=1) - totals)
    evidence, offsets = np.log(seen / class_proportions + 1), []
    for item in np.unique(items):
        voters = workers[items == item]
        as_team = specialization[voters].min() * (1 - one_sidedness[voters]) / len(voters)
        offsets.append((as_team + (specialization * one_sidedness)[voters]) @ evidence[voters])
    return np.array(offsets)


def compute_urn_offsets(votes, label_proportions):
    degrees = votes.sum(axis=1, keepdims=True)
    offsets = 0
    for count, proportion in (votes, label_proportions), (degrees - votes, 1 - label_proportions):
        shape = (constants.ERROR_CONCENTRATION + degrees) * proportion + 1
        offsets -= gammaln(shape + count) - gammaln(shape) - count * np.log(shape)
    return offsets


@pytest.mark.parametrize(
    ("n_classes", "n_items", "n_workers", "density", "is_dense"),
    [
        (2, 60, 6, 0.5, True),
        (4, 80, 8, 0.4, True),
        (3, 30, 40, 0.9, True),
        (5, 80, 12, 0.25, False),
        (40, 150, 6, 0.7, False),
        (3, 6, 900, 1.0, True),
        (5, 6, 900, 1.0, False),
    ],
)
def test_posterior_matches_dense_oracle(n_classes, n_items, n_workers, density, is_dense):
    rng = np.random.default_rng(n_classes)
    truth = sample_classes(rng, *range(1, n_classes + 1), size=n_items)
    columns = sample_votes(rng, truth, rng.uniform(0.3, 0.9, n_workers - 1), n_classes)
    mask = rng.random((n_items, n_workers)) < density
    mask[:, -1] = truth == 1  # A labelling rule.
    graph = build_job(truth, [*columns, np.ones_like(truth)], mask).votes.graph
    model = ConfusionModel(graph)
    assert bool(model.entries.is_dense) == is_dense
    model.count_votes()
    for _ in range(3):
        model.run_iteration()
    rows = np.repeat(np.arange(graph.n_items), np.diff(model.candidates.indptr))
    expected = compute_dense_posterior(graph, 4)[rows, model.candidates.classes]
    np.testing.assert_allclose(model.compute_posterior(), expected, rtol=1e-5, atol=1e-250)


def test_candidates_are_most_voted_classes_in_vote_order():
    labels = [4, 3, 3, 2, 1, 1, 1, 0]
    graph = fc.Votes([0] * len(labels), range(len(labels)), labels, scale="nominal").graph
    _, classes, proportions = find_candidates(graph, 3, np.array([1, 0]))
    assert classes.tolist() == [4, 3, 1, 0]
    np.testing.assert_allclose(proportions, [1 / 6, 2 / 6, 3 / 6, 0])


@pytest.mark.parametrize("n_classes", [2, 4, 30])
def test_dependence_recovers_simulated_correlation(n_classes):
    rng = np.random.default_rng(0)
    truth = sample_classes(rng, *[1] * n_classes, size=3_000)
    for spread in 0.0, 0.1:
        accuracy = 0.82 + spread * rng.choice([-1, 1], len(truth))
        votes = build_job(truth, sample_votes(rng, truth, [accuracy] * 15, n_classes)).votes
        dependence = fc.aggregate(votes).parameters["dependence"]
        assert dependence == pytest.approx(spread**2 / (0.82 * 0.18), abs=0.01)
