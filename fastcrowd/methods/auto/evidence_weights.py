"""The weights of a classifier's probabilities and of the votes' stated confidences.

Both enter an auxiliary model. The true class has the prior softmax(weight · score + intercept).
A vote is informed, and so correct, with the log odds skill + weight · confidence, and is otherwise
a guess. The weights maximize the likelihood of the votes and the gold, on a sample of the items.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import expit

from fastcrowd._runtime.arrays import BoolArray, FloatArray
from fastcrowd.graph import Graph
from fastcrowd.methods.scores import softmax

_SAMPLE_SIZE, _MIN_SAMPLE_ITEMS = 30_000, 300  # The size is in votes.
_WEIGHT_SCALE, _INTERCEPT_SCALE, _GUESS_SCALE = 2.0, 2.0, 0.5  # The priors' standard deviations.
# Single votes may not show whether the workers or the classifier err. The prior trusts the workers.
_SKILL_MEAN, _SKILL_SCALE = 1.0, 1.0
_GOLD_ERROR_RATE = 0.02
_MIN_RELEVANCE = 0.25  # A source that is less likely to be informative is ignored.


class Parameters(NamedTuple):
    """`weights` has the classifier's and then the confidences', and `skill` shifts every worker."""

    weights: FloatArray
    skill: FloatArray
    intercepts: FloatArray
    guess_logits: FloatArray


def fit_parameters(
    graph: Graph, scores: FloatArray, stated: FloatArray, skills: FloatArray
) -> tuple[Parameters, FloatArray]:
    """Return the posterior mode, and the probability that each source is informative.

    `scores` is classes × items, `stated` has a value for each vote, and `skills` for each worker.
    """
    csr, n_classes, has_proba = graph.by_item, graph.n_classes, scores.any()
    items = np.flatnonzero(csr.degrees + (graph.gold >= 0))
    item_cost = graph.n_votes // len(items) + n_classes // 6 + 1  # Six classes cost as one vote.
    size = max(_SAMPLE_SIZE // item_cost, _MIN_SAMPLE_ITEMS)
    items = np.sort(np.random.default_rng(0).choice(items, min(size, len(items)), replace=False))
    degrees = csr.degrees[items]
    rows = np.repeat(np.arange(len(items)), degrees)
    indices = np.arange(len(rows)) + (csr.indptr[items + 1] - np.cumsum(degrees))[rows]
    workers, labels = np.divmod(csr.edges[indices].astype(np.intp), 1 << csr.shift)
    gold, cells = graph.gold[items], labels * len(items) + rows
    gold_logits = np.log(_GOLD_ERROR_RATE / n_classes + (gold == np.arange(n_classes)[:, None]))
    scores = scores[:, items] if has_proba else np.zeros(gold_logits.shape)
    # A confidence can be validated only against another vote, gold or a classifier.
    is_checked = (degrees > 1) | (gold >= 0) | has_proba
    stated = stated[indices] * is_checked[rows]
    spreads = np.array([scores.std(axis=0).mean(), stated.std()])
    class_logits = np.log(np.bincount(labels, minlength=n_classes) + 1)
    means = np.concatenate([[0, 0, _SKILL_MEAN], class_logits, class_logits / 2])
    scales = np.repeat([1, _SKILL_SCALE, _INTERCEPT_SCALE, _GUESS_SCALE], [2, 1, *[n_classes] * 2])
    scales[:2] = _WEIGHT_SCALE / spreads.clip(0.1)

    def unpack_parameters(z_scores: FloatArray) -> Parameters:
        return Parameters(*np.split(means + scales * z_scores, [2, 3, 3 + n_classes]))

    def compute_loss(z_scores: FloatArray) -> tuple[float, FloatArray]:
        weights, skill, intercepts, guess_logits = unpack_parameters(z_scores)
        odds = np.exp((skills[workers] + skill + weights[1] * stated).clip(-50, 50))
        guesses = softmax(guess_logits)
        ratios, prior = odds / guesses[labels], softmax(weights[0] * scores + intercepts[:, None])
        logits = np.bincount(cells, np.log1p(ratios), prior.size).reshape(prior.shape) + gold_logits
        posterior = (prior + 1e-300) * np.exp(logits - (maxima := logits.max(axis=0)))
        totals = posterior.sum(axis=0)
        posterior /= totals
        log_likelihood = (np.log(totals) + maxima).sum()
        log_likelihood += np.log(guesses[labels] / (1 + odds)).sum()
        informed = posterior.take(cells) * ratios / (1 + ratios)
        by_vote, by_cell = informed - odds / (1 + odds), posterior - prior
        guessed = np.bincount(labels, 1 - informed, n_classes)
        by_scalar = [(by_cell * scores).sum(), (by_vote * stated).sum(), by_vote.sum()]
        by_guess = guessed - guessed.sum() * guesses
        gradient = np.concatenate([by_scalar, by_cell.sum(axis=1), by_guess])
        return z_scores @ z_scores / 2 - log_likelihood, z_scores - scales * gradient

    def fit_sources(is_used: BoolArray) -> tuple[float, FloatArray]:
        bounds = [(0, None if used else 0) for used in is_used] + [(None, None)] * len(means[2:])
        start = np.zeros(len(means))
        optimum = minimize(compute_loss, start, jac=True, bounds=bounds, tol=1e-6)
        return optimum.fun, optimum.x

    loss, mode = fit_sources(spreads > 1e-9)
    relevance = np.zeros(2)
    for source in np.flatnonzero(mode[:2]):  # The Bayes factor, by the Schwarz approximation.
        null_loss, _ = fit_sources((mode[:2] > 0) & (np.arange(2) != source))
        relevance[source] = expit(null_loss - loss - np.log(len(items)) / 2)
    relevance *= relevance > _MIN_RELEVANCE
    mode[:2] *= relevance > 0
    return unpack_parameters(mode), relevance
