"""crowd-kit's `aggregation` module, patched to run on current scikit-learn."""

from crowdkit import aggregation
from sklearn.base import BaseEstimator

# Wawa, ZeroBasedSkill and GoldMajorityVote call `check_is_fitted`, which now requires tags.
aggregation.base.BaseClassificationAggregator.__sklearn_tags__ = BaseEstimator.__sklearn_tags__
