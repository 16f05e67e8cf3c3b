"""fastcrowd's methods under the names, arguments and attributes of crowd-kit 1.4.2.

`fit` takes a frame with the columns task, worker and label. It sets `labels_`, a series by task,
and in every class but `KOS` and `BinaryRelevance` also `probas_`, a frame of tasks × labels.
The two Bradley-Terry classes take pairwise comparisons instead, and set `scores_`.

Examples
--------
>>> import pandas as pd
>>> from fastcrowd.crowdkit import DawidSkene  # was: from crowdkit.aggregation import ...
>>> data = pd.DataFrame({"task": [1, 1, 2], "worker": ["a", "b", "a"], "label": ["x", "x", "y"]})
>>> DawidSkene(n_iter=10).fit_predict(data).to_dict()
{1: 'x', 2: 'y'}
"""

from fastcrowd.crowdkit.confusion import DawidSkene, OneCoinDawidSkene
from fastcrowd.crowdkit.latent import GLAD, KOS, MACE
from fastcrowd.crowdkit.pairwise import BradleyTerry, NoisyBradleyTerry
from fastcrowd.crowdkit.voting import (
    MMSR,
    BinaryRelevance,
    GoldMajorityVote,
    MajorityVote,
    Wawa,
    ZeroBasedSkill,
)

__all__ = [
    "GLAD",
    "KOS",
    "MACE",
    "MMSR",
    "BinaryRelevance",
    "BradleyTerry",
    "DawidSkene",
    "GoldMajorityVote",
    "MajorityVote",
    "NoisyBradleyTerry",
    "OneCoinDawidSkene",
    "Wawa",
    "ZeroBasedSkill",
]
