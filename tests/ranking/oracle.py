"""Slow, dense versions of the ranking model, written from its definition."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

OUTCOMES = ["left", "right", "tie"]


def fit_zermelo(frame, n_items):
    """Maximum-likelihood scores by the classical fixed-point iteration."""
    wins = np.zeros((n_items, n_items))
    for left, right, label in frame[["left", "right", "label"]].itertuples(index=False):
        wins[(left, right) if label == "left" else (right, left)] += 1
    strengths = np.ones(n_items)
    for _ in range(5_000):
        strengths = wins.sum(1) / ((wins + wins.T) / np.add.outer(strengths, strengths)).sum(1)
    return np.log(strengths) - np.log(strengths).mean()


def build_design(frame, n_items, features):
    identity = np.eye(n_items)
    return np.column_stack([identity[frame["left"]] - identity[frame["right"]], *features])


def fit_davidson(frame, n_items, features, regularization):
    """Return the scores, the features' coefficients and the tie logit, as one vector."""
    design = build_design(frame, n_items, features)
    observed = (frame["label"].to_numpy()[:, None] == np.array(OUTCOMES, object)).astype(float)
    appearances = np.abs(design[:, :n_items])
    pseudocounts = regularization * appearances @ (1 / appearances.sum(0))
    tie_rate = observed[:, 2].sum() / (len(frame) + 1)
    observed += np.outer(pseudocounts, [(1 - tie_rate) / 2, (1 - tie_rate) / 2, tie_rate])

    def compute_loss(parameters):
        margins = design @ parameters[:-1]
        logits = np.column_stack([margins / 2, -margins / 2, np.full(len(frame), parameters[-1])])
        return -(observed * log_softmax(logits, axis=1)).sum() + parameters[:n_items].sum() ** 2

    return minimize(compute_loss, np.zeros(design.shape[1] + 1), jac="3-point", tol=1e-9).x
