"""Compare `aggregate(item_proba=...)` with cleanlab's CROWDLAB, on scikit-learn's data sets.

    python -m scripts.validation.versus_crowdlab [--seeds 10]

It needs cleanlab. The workers are simulated. The classifier is a logistic regression, trained on
the majority vote, and both methods get its out-of-fold probabilities. The AUC measures how well a
method's confidence finds that method's own wrong labels.
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcrowd as fc

DATA_SETS = "digits", "breast_cancer", "wine", "iris"
WORKER_COUNT, SKILL_RANGE = 12, (0.3, 0.9)
# The probabilities of 1, 2 and 3 votes on an item. CROWDLAB needs some items with two.
DESIGNS = {"1.1": (0.9, 0.1, 0), "2": (0, 1, 0), "3": (0, 0, 1), "1 to 3": (1 / 3,) * 3}


def simulate_votes(truth, design, rng):
    """Return items × workers. A worker knows the class with its skill, or else guesses."""
    shape = len(truth), WORKER_COUNT
    is_known = rng.random(shape) < rng.uniform(*SKILL_RANGE, WORKER_COUNT)
    labels = np.where(is_known, truth[:, None], rng.integers(truth.max() + 1, size=shape))
    is_assigned = rng.random(shape).argsort(axis=1) < rng.choice(
        [1, 2, 3], (len(truth), 1), p=DESIGNS[design]
    )
    return pd.DataFrame(labels).where(is_assigned)


def predict_out_of_fold(features, labels):
    classifier = make_pipeline(StandardScaler(), LogisticRegression(alpha=10, max_iter=200))
    folds = KFold(5, shuffle=True, random_state=0)
    return cross_val_predict(classifier, features, labels, cv=folds, method="predict_proba")


def score_methods(features, truth, design, rng):
    """Yield each method's name, accuracy and AUC, in percent."""
    table = simulate_votes(truth, design, rng)
    votes = fc.Votes.from_wide(table.astype("Int64"), scale="nominal")
    shares = fc.aggregate(votes, "majority").proba
    proba = predict_out_of_fold(features, (shares + rng.random(shares.shape) / 100).argmax(axis=1))
    random_proba = rng.dirichlet(np.ones(proba.shape[1]), len(proba))
    outputs = {}
    for name, item_proba in {"votes": None, "random": random_proba, "item_proba": proba}.items():
        result = fc.aggregate(votes, item_proba=item_proba)
        outputs[name] = result.codes, result.confidence
    quality = get_label_quality_multiannotator(
        table, proba, return_detailed_quality=False, return_annotator_stats=False, verbose=False
    )["label_quality"]
    outputs["CROWDLAB"] = quality["consensus_label"], quality["consensus_quality_score"]
    for name, (labels, confidence) in outputs.items():
        is_correct = np.asarray(labels) == truth
        auc = np.nan if is_correct.all() else roc_auc_score(is_correct, confidence)
        yield name, 100 * is_correct.mean(), 100 * auc


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds, rows = range(parser.parse_args().seeds), []
    warnings.filterwarnings("ignore", module="cleanlab")
    for name, design, seed in product(DATA_SETS, DESIGNS, seeds):
        features, truth = getattr(datasets, f"load_{name}")(return_X_y=True)
        scores = score_methods(features, truth, design, np.random.default_rng(seed))
        rows += [(name, design, *score) for score in scores]
    table = pd.DataFrame(rows, columns=["set", "votes", "method", "accuracy", "AUC"])
    print(
        table.pivot_table(index=["set", "votes"], columns="method", sort=False).round(1).to_string()
    )


if __name__ == "__main__":
    main()
