"""Ridge multinomial regressions for several priors, fitted together by conjugate gradients."""

import numpy as np
lazy from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import BoolArray, FloatArray
from fastcrowd.methods.scores import softmax

_MAX_ITERATIONS = 200
_TOLERANCE = 2e-3  # Of twice the log posterior that the next step would gain.
_BLOCK_SIZE = 24


def multiply_design(
    design: csr_array, coefficients: FloatArray, shape: tuple[int, ...]
) -> FloatArray:
    """Return the logits of each row of `coefficients`, whose cells have `shape`."""
    return np.ascontiguousarray((design @ coefficients.T).T).reshape(-1, *shape)


def fit_regressions(
    design: csr_array, offsets: FloatArray, targets: BoolArray, variances: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Maximize the posterior for each row of prior `variances`, by Polak and Ribière's method.

    `offsets` and `targets` are columns × items, and `design` has a row for each such cell. Return
    the modes, and the diagonal of the log likelihood's curvature there.
    """
    n_priors, transposed, squares = len(variances), design.T, design.power(2).T
    # The best-determined coefficients, such as slopes and intercepts, are also nearly collinear.
    # So the preconditioner is the inverse Hessian among those, and diagonal elsewhere.
    proba = softmax(offsets)
    diagonal = squares @ (proba * (1 - proba)).ravel()
    keys = (diagonal * variances.max(axis=0)).astype(np.float32)  # Rounding must not break ties.
    block = np.argsort(-keys, kind="stable")[:_BLOCK_SIZE]
    features = design[:, block].T.toarray().reshape(len(block), *offsets.shape)
    features -= (features * proba).sum(axis=1, keepdims=True)
    features = (features * np.sqrt(proba)).reshape(len(block), -1)
    inverses = np.linalg.inv(features @ features.T + np.eye(len(block)) / variances[:, block, None])

    logits = np.tile(offsets, (n_priors, 1, 1))
    modes, directions, previous_gradients = np.zeros((3, *variances.shape))
    previous_norms = np.full(n_priors, np.inf)
    for _ in range(_MAX_ITERATIONS):
        proba = softmax(logits, axis=1)
        gradients = (transposed @ (proba - targets).reshape(n_priors, -1).T).T + modes / variances
        scaled = gradients / (diagonal + 1 / variances)
        scaled[:, block] = np.matvec(inverses, gradients[:, block])
        norms = np.vecdot(gradients, scaled) + 1e-300
        if norms.max() < _TOLERANCE:
            break
        momenta = np.vecdot(gradients - previous_gradients, scaled) / previous_norms
        directions = momenta.clip(0)[:, None] * directions - scaled
        previous_gradients, previous_norms = gradients, norms

        changes = multiply_design(design, directions, offsets.shape)
        changes -= (proba * changes).sum(axis=1, keepdims=True)
        curvatures = (proba * changes**2).sum(axis=(1, 2))
        curvatures += np.vecdot(directions, directions / variances)
        steps = -np.vecdot(gradients, directions) / (curvatures + 1e-300)
        # Along the step, curvature grows at most exponentially in the largest rise of a logit.
        # Newton's step is shortened accordingly, so that no line search is needed.
        rises = (changes * steps[:, None, None]).max(axis=(1, 2)).clip(1e-9)
        steps *= np.log1p(rises) / rises
        modes += steps[:, None] * directions
        logits += steps[:, None, None] * changes
    return modes, (squares @ (proba * (1 - proba)).reshape(n_priors, -1).T).T
