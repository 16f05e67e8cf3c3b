"""Dense reference implementations of BWA, EBCC, MACE, GLAD and M-MSR.

Each takes `y`, the number of votes of each item × worker × label, and gold by item position.
"""

import numpy as np
from scipy.special import digamma, entr, expit, gammaln, log_expit, logsumexp, softmax


def to_dense(rows):
    codes = [np.unique(column, return_inverse=True)[1] for column in zip(*rows, strict=True)]
    y = np.zeros([column.max() + 1 for column in codes])
    np.add.at(y, tuple(codes), 1)
    return y


def apply_gold(beliefs, gold):
    beliefs = beliefs.copy()
    for item, label in gold.items():
        beliefs[item] = np.arange(beliefs.shape[1]) == label
    return beliefs


def compute_proportions(y, gold):
    return apply_gold(y.sum(axis=1) / y.sum(axis=(1, 2))[:, None], gold)


def compute_expected_log(shapes):
    return digamma(shapes) - digamma(shapes.sum(axis=-1, keepdims=True))


def fit_agreement_weights(y, gold, n_updates):
    weights = np.ones(y.shape[1])
    for _ in range(n_updates):
        labels = [gold.get(item, np.argmax(weights @ y[item])) for item in range(len(y))]
        weights = sum(y[item, :, k] for item, k in enumerate(labels)) / y.sum(axis=(0, 2))
    return weights


def fit_bwa(y, gold, n_updates, a, item_strength):
    vote_counts, n_classes, values = y.sum(axis=2), y.shape[2], compute_proportions(y, gold)
    for k in range(n_classes):
        z, ones = values[:, k], y[:, :, k]
        b = (
            a
            * 4
            * (1 - 1 / n_classes)
            * (vote_counts.sum(axis=1) @ (z * (1 - z)))
            / vote_counts.sum()
        )
        for _ in range(n_updates):
            v = (a + vote_counts.sum(axis=0)) / (
                b + (1 - z) ** 2 @ ones + z**2 @ (vote_counts - ones)
            )
            z = (item_strength * z.mean() + ones @ v) / (item_strength + vote_counts @ v)
            z[list(gold)] = [label == k for label in gold.values()]
        values[:, k] = z
    return values / values.sum(axis=1, keepdims=True)


def fit_mace(y, gold, n_updates, variational, competence_prior, strategy_prior, start=0.5):
    """Return the posteriors and the log likelihood."""
    _, n_workers, n_classes = y.shape
    coin = np.full((n_workers, 2), np.transpose([start, 1 - start]))
    strategy = np.full((n_workers, n_classes), 1 / n_classes)
    for _ in range(n_updates + 1):
        spam = (coin[:, 1:] * strategy)[:, None, :]
        likelihoods = spam + coin[:, 0, None, None] * np.eye(n_classes)  # worker × class × label
        joint = np.einsum("iul,ukl->ik", y, np.log(likelihoods)) - np.log(n_classes)
        q = apply_gold(softmax(joint, axis=1), gold)
        spam_counts = np.einsum("iul,ik,ukl->ul", y, q, spam / likelihoods)
        coin = np.column_stack(
            [y.sum(axis=(0, 2)) - spam_counts.sum(axis=1), spam_counts.sum(axis=1)]
        )
        coin, strategy = (
            np.exp(compute_expected_log(shapes))
            if variational
            else shapes / shapes.sum(1, keepdims=True)
            for shapes in (coin + competence_prior, spam_counts + strategy_prior)
        )
    return q, (q * joint).sum() + entr(q).sum()


def fit_ebcc(y, gold, n_updates, split, a_pi=0.1, correct=4, incorrect=1):
    """Return the posteriors and the evidence bound. `split` holds the initial subtype weights."""
    rho = compute_proportions(y, gold)[:, :, None] * split
    _, n_classes, subtypes = rho.shape
    priors = (
        rho.sum(axis=(0, 2)),
        a_pi / subtypes,
        np.where(np.eye(n_classes), correct, incorrect)[:, None],
    )
    for _ in range(n_updates):
        counts = rho.sum(axis=(0, 2)), rho.sum(axis=0), np.einsum("iul,ikm->ukml", y, rho)
        shapes = [prior + count for prior, count in zip(priors, counts, strict=True)]
        tau, pi, v = map(compute_expected_log, shapes)
        joint = tau[:, None] + pi + np.einsum("iul,ukml->ikm", y, v)
        for item, label in gold.items():
            joint[item, np.arange(n_classes) != label] = -np.inf
        evidence = logsumexp(joint, axis=(1, 2), keepdims=True)
        rho = np.exp(joint - evidence)
    return rho.sum(axis=2), evidence.sum() - sum(
        map(compute_divergence, shapes, priors, strict=True)
    )


def compute_divergence(shapes, prior):
    """Return KL(Dirichlet(shapes) ‖ Dirichlet(prior)), summed over the leading axes."""
    prior = np.broadcast_to(prior, shapes.shape)
    log_beta = [
        gammaln(alpha).sum() - gammaln(alpha.sum(axis=-1)).sum() for alpha in (prior, shapes)
    ]
    return log_beta[0] - log_beta[1] + ((shapes - prior) * compute_expected_log(shapes)).sum()


def evaluate_glad(y, gold, ability, easiness, class_prior, means):
    """Return the posteriors, and the log posterior of these parameters."""
    logits, n_classes = np.outer(np.exp(easiness), ability)[:, :, None], y.shape[2]
    others = y.sum(axis=2, keepdims=True) - y
    joint = (y * log_expit(logits) + others * np.log(expit(-logits) / (n_classes - 1))).sum(axis=1)
    joint += np.log(class_prior)
    for item, label in gold.items():
        joint[item, np.arange(n_classes) != label] = -np.inf
    penalty = ((np.concatenate([ability, easiness]) - means) ** 2).sum() / 2
    return softmax(joint, axis=1), logsumexp(joint, axis=1).sum() - penalty


def count_overlaps(y):
    """Return workers × workers: the pairs of votes on one item, and the matching pairs."""
    vote_counts = y.sum(axis=2)
    return vote_counts.T @ vote_counts * (1 - np.eye(y.shape[1])), np.einsum("iul,iwl->uw", y, y)


def fit_mmsr(y, n_updates, trim, x, z):
    """Return each absolute skill, on a connected graph, from the initial factors x and z."""
    (pairs, matches), n_classes = count_overlaps(y), y.shape[2]
    products = abs(n_classes * matches / np.maximum(pairs, 1) - 1) / (n_classes - 1)
    for fixed, updated in [(x, z), (z, x)] * n_updates:
        for worker, current in enumerate(updated):
            ratios = sorted((products[worker] / fixed)[pairs[worker] > 0])
            for _ in range(trim):
                ratios = ratios[1:] if ratios and ratios[0] < current else ratios
                ratios = ratios[:-1] if ratios and ratios[-1] > current else ratios
            updated[worker] = np.mean(ratios) if ratios else current
    return x * np.sqrt(np.linalg.norm(z) / np.linalg.norm(x))
