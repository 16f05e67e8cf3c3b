"""Reference implementations of the methods, which follow their formulas directly.

A vote is (item, worker, label), and messages are lists with an entry for each vote.
"""

import itertools
import math
from collections import defaultdict

import mpmath
import numpy as np
from scipy.special import beta as beta_function
from scipy.special import digamma

ITEM, WORKER = 0, 1


def group_votes(rows, side):
    """Return the indices of each node's votes, by node in sorted order."""
    indices = defaultdict(list)
    for position, row in enumerate(rows):
        indices[row[side]].append(position)
    return dict(sorted(indices.items()))


def get_signs(rows):
    return [2 * label - 1 for _, _, label in rows]


def find_tree_items(rows):
    tree_items = set()
    for item in group_votes(rows, ITEM):
        items, workers, size = {item}, set(), -1
        while size != len(edges := [r for r in rows if r[ITEM] in items or r[WORKER] in workers]):
            items, workers, size = {r[ITEM] for r in edges}, {r[WORKER] for r in edges}, len(edges)
        if size == len(items) + len(workers) - 1:
            tree_items.add(item)
    return tree_items


def fit_kos(rows, iterations, regularised=False, self_influence=False, initial=None):
    """Return each item's sign, computed with 60 digits and an unbounded exponent."""
    a, by_item, by_worker = get_signs(rows), group_votes(rows, ITEM), group_votes(rows, WORKER)

    def pass_messages(messages, side, nodes):
        return [
            sum(a[f] * messages[f] for f in nodes[row[side]] if f != e or self_influence)
            for e, row in enumerate(rows)
        ]

    with mpmath.workdps(60):
        y = [mpmath.mpf(value) for value in initial or [1] * len(rows)]
        for _ in range(iterations - 1):
            x = pass_messages(y, ITEM, by_item)
            if regularised:
                x = [x[e] / mpmath.sqrt(len(by_item[row[ITEM]])) for e, row in enumerate(rows)]
            y = pass_messages(x, WORKER, by_worker)
        trees, labels = find_tree_items(rows), []
        for item, edges in by_item.items():
            score = sum(a[e] * y[e] for e in edges)
            if item in trees or abs(score) <= 1e-40 * sum(abs(y[e]) for e in edges):
                score = sum(a[e] for e in edges)
            labels.append(int(mpmath.sign(score)))
    return labels


def update_harmonic_beta(prior, slopes):
    return prior[0] + sum(max(s, 0) for s in slopes), prior[1] + sum(max(-s, 0) for s in slopes)


def compute_exact_moments(prior, slopes):
    """Return the mean and variance of y under Beta(prior) times Π (1 + s(2y − 1)), by monomials.

    Their coefficients cancel by up to a digit a factor, so the precision grows with the degree.
    """
    with mpmath.workdps(40 + len(slopes) * (1 + int(math.log10(max(*prior, 1))))):
        alpha, beta = map(mpmath.mpf, prior)
        polynomial = [mpmath.mpf(1)]
        for s in map(mpmath.mpf, slopes):
            shifted = zip([*polynomial, 0], [0, *polynomial], strict=True)
            polynomial = [(1 - s) * low + 2 * s * high for low, high in shifted]
        powers = [mpmath.mpf(1)]
        for k in range(len(slopes) + 2):
            powers.append(powers[-1] * (alpha + k) / (alpha + beta + k))
        mass, first, second = (mpmath.fdot(polynomial, powers[j:]) for j in range(3))
        return float(first / mass), float(second / mass - (first / mass) ** 2)


def update_bsp_beta(prior, slopes):
    mean, variance = compute_exact_moments(prior, slopes)
    alpha = mean**2 * (1 - mean) / variance - mean
    return alpha, alpha * (1 - mean) / mean


def _center_mean(beta):
    return (beta[0] - beta[1]) / (beta[0] + beta[1])


def update_nodes(rule, rows, side, get_prior, slopes, self_influence):
    """Return each node's Beta, and the t that it sends along each vote."""
    betas, outgoing = [], [None] * len(rows)
    for node, edges in group_votes(rows, side).items():
        betas.append(rule(get_prior(node), [slopes[e] for e in edges]))
        for e in edges:
            others = [slopes[f] for f in edges if f != e]
            outgoing[e] = _center_mean(
                betas[-1] if self_influence else rule(get_prior(node), others)
            )
    return betas, outgoing


def fit_beta_beliefs(rule, rows, method, gold):
    """Return the items' Betas, and the workers' for each coin, under Harmonic's or BSP's rule."""
    a, self_influence = get_signs(rows), method.self_influence

    def get_item_prior(item):
        return (method.item_priors or {}).get(item, method.item_prior)

    def get_worker_prior(worker):
        return (method.worker_priors or {}).get(worker, (1 + method.delta, 1))

    two_coin = getattr(method, "two_coin", False)
    coins = [[_center_mean(get_worker_prior(worker)) for _, worker, _ in rows]] * (1 + two_coin)
    workers = [[get_worker_prior(worker) for worker in group_votes(rows, WORKER)]] * len(coins)
    for iteration in range(1, method.iterations + 1):
        vote_states = list(zip(a, coins[0], coins[-1], strict=True))
        slopes = [_compute_slope(lambda z, v=v: _compute_factor(*v, z)) for v in vote_states]
        items, outgoing = update_nodes(rule, rows, ITEM, get_item_prior, slopes, self_influence)
        if iteration == method.iterations:
            return items, workers
        outgoing = [
            2 * gold[row[0]] - 1 if row[0] in gold else outgoing[e] for e, row in enumerate(rows)
        ]
        votes = [(*v, z) for v, z in zip(vote_states, outgoing, strict=True)]
        slopes = [[vote * z for vote, _, _, z in votes]]
        if two_coin:
            slopes = [
                [
                    _compute_slope(lambda t, v=v: _compute_factor(v[0], t, v[2], v[3]))
                    for v in votes
                ],
                [
                    _compute_slope(lambda t, v=v: _compute_factor(v[0], v[1], t, v[3]))
                    for v in votes
                ],
            ]
        updates = [
            update_nodes(rule, rows, WORKER, get_worker_prior, coin_slopes, self_influence)
            for coin_slopes in slopes
        ]
        workers, coins = zip(*updates, strict=True)


def _compute_factor(vote, negative_coin, positive_coin, item):
    p0, p1, y = ((1 + t) / 2 for t in (negative_coin, positive_coin, item))
    positive_proba = y * p1 + (1 - y) * (1 - p0)
    return positive_proba if vote > 0 else 1 - positive_proba


def _compute_slope(linear):
    """Return the s for which a linear function is proportional to 1 + s·z."""
    return (linear(1) - linear(-1)) / (linear(1) + linear(-1))


def propagate_beliefs(rows, iterations, prior, class_prior, gold):
    a = get_signs(rows)
    worker_means = [_center_mean(prior) or 0.5] * len(rows)

    def compute_belief(item, votes):
        positive_mass = class_prior * math.prod(1 + a[e] * worker_means[e] for e in votes)
        negative_mass = (1 - class_prior) * math.prod(1 - a[e] * worker_means[e] for e in votes)
        return gold.get(item, positive_mass / (positive_mass + negative_mass))

    by_item = group_votes(rows, ITEM)
    for _ in range(iterations - 1):
        slopes = [
            a[e] * (2 * compute_belief(item, set(by_item[item]) - {e}) - 1)
            for e, (item, _, _) in enumerate(rows)
        ]
        _, worker_means = update_nodes(
            update_bsp_beta, rows, WORKER, lambda _: prior, slopes, False
        )
    return [compute_belief(item, edges) for item, edges in by_item.items()]


def enumerate_marginals(rows, prior, class_prior):
    """Return P(item is positive) in the one-coin model, summed over every labelling."""
    n_items, total = len(group_votes(rows, ITEM)), 0.0
    positive = np.zeros(n_items)
    for truth in itertools.product([0, 1], repeat=n_items):
        weight = math.prod(class_prior if label else 1 - class_prior for label in truth)
        for edges in group_votes(rows, WORKER).values():
            n_correct = sum(rows[e][2] == truth[rows[e][ITEM]] for e in edges)
            weight *= beta_function(prior[0] + n_correct, prior[1] + len(edges) - n_correct)
        positive += weight * np.array(truth)
        total += weight
    return positive / total


def compute_dirichlet_shapes(rows, beliefs, shapes, one_coin):
    """Return workers × true classes × labels; or with one coin, workers × (correct, incorrect)."""
    items, workers, n_classes = (
        list(group_votes(rows, ITEM)),
        list(group_votes(rows, WORKER)),
        beliefs.shape[1],
    )
    counts = np.zeros((len(workers), n_classes, n_classes))
    for item, worker, label in rows:
        counts[workers.index(worker), :, label] += beliefs[items.index(item)]
    n_correct = np.trace(counts, axis1=1, axis2=2)
    if one_coin:
        return np.column_stack([n_correct, counts.sum(axis=(1, 2)) - n_correct]) + shapes
    return counts + np.where(np.eye(n_classes), *shapes)


def fit_dawid_skene(rows, n_classes, iterations, shapes, one_coin, estimate, gold):
    """Return the items' beliefs, the confusion matrices and the class prior, with smoothing 1."""
    items, workers = list(group_votes(rows, ITEM)), list(group_votes(rows, WORKER))
    beliefs = np.zeros((len(items), n_classes))
    for item, _, label in rows:
        beliefs[items.index(item), label] += 1
    for iteration in range(1, iterations + 1):
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        for item, label in gold.items():
            beliefs[items.index(item)] = np.eye(n_classes)[label]
        if iteration == iterations:
            break
        prior = np.ones(n_classes) if one_coin else beliefs.sum(axis=0) + 1
        pi = compute_dirichlet_shapes(rows, beliefs, shapes, one_coin) - (estimate == "mode")
        total = pi.sum(axis=-1, keepdims=True)
        pi = np.exp(digamma(pi) - digamma(total)) if estimate == "variational" else pi / total
        if one_coin:
            pi = np.array(
                [
                    np.where(np.eye(n_classes), accuracy, error_rate / (n_classes - 1))
                    for accuracy, error_rate in pi
                ]
            )
        beliefs = np.tile(prior, (len(items), 1))
        for item, worker, label in rows:
            beliefs[items.index(item)] *= pi[workers.index(worker), :, label]
    return beliefs, pi, prior / prior.sum()
