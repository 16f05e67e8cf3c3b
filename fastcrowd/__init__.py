"""Turn many people's noisy votes into trustworthy labels.

Examples
--------
>>> import fastcrowd as fc
>>> votes = fc.Votes(["a", "a", "b"], ["w1", "w2", "w1"], ["cat", "cat", "dog"])
>>> fc.aggregate(votes, "majority").labels.tolist()
['cat', 'dog']
"""

# Lazy, so that `fastcrowd --help` does not import numba, pandas or SciPy. With `as`, type
# checkers treat a name as exported.
lazy from fastcrowd._runtime.errors import ConvergenceWarning as ConvergenceWarning
lazy from fastcrowd._runtime.errors import VotesWarning as VotesWarning
lazy from fastcrowd.analysis.agreement.summary import agreement as agreement
lazy from fastcrowd.analysis.budget.assignment import assign_votes as assign_votes
lazy from fastcrowd.analysis.budget.forecast import forecast_accuracy as forecast_accuracy
lazy from fastcrowd.analysis.budget.gain import next_votes as next_votes
lazy from fastcrowd.analysis.dependence.detection import dependence as dependence
lazy from fastcrowd.analysis.evaluation.comparison import compare as compare
lazy from fastcrowd.analysis.evaluation.scoring import evaluate as evaluate
lazy from fastcrowd.analysis.prevalence.differences import compare_groups as compare_groups
lazy from fastcrowd.analysis.prevalence.proportions import prevalence as prevalence
lazy from fastcrowd.analysis.review import review as review
lazy from fastcrowd.data.gold import GoldError as GoldError
lazy from fastcrowd.data.graphs import NoVotesError as NoVotesError
lazy from fastcrowd.data.sources import read_votes as read_votes
lazy from fastcrowd.data.votes import MissingWorkersError as MissingWorkersError
lazy from fastcrowd.data.votes import Votes as Votes
lazy from fastcrowd.fit.aggregation import aggregate as aggregate
lazy from fastcrowd.fit.aggregation import iterate_fit as iterate_fit
lazy from fastcrowd.fit.aggregation import load as load
lazy from fastcrowd.fit.result import Model as Model
lazy from fastcrowd.fit.result import Models as Models
lazy from fastcrowd.fit.result import Result as Result
lazy from fastcrowd.fit.result import Results as Results
lazy from fastcrowd.methods.auto import Auto as Auto
lazy from fastcrowd.methods.base import Fit as Fit
lazy from fastcrowd.methods.base import FitOutput as FitOutput
lazy from fastcrowd.methods.base import IterativeMethod as IterativeMethod
lazy from fastcrowd.methods.base import Method as Method
lazy from fastcrowd.methods.clubs import CLUBS as CLUBS
lazy from fastcrowd.methods.confusion.dawid_skene import DawidSkene as DawidSkene
lazy from fastcrowd.methods.confusion.distractor import Distractor as Distractor
lazy from fastcrowd.methods.confusion.ebcc import EBCC as EBCC
lazy from fastcrowd.methods.confusion.glad import GLAD as GLAD
lazy from fastcrowd.methods.confusion.mace import MACE as MACE
lazy from fastcrowd.methods.message_passing.bp import BP as BP
lazy from fastcrowd.methods.message_passing.bsp import BSP as BSP
lazy from fastcrowd.methods.message_passing.harmonic import Harmonic as Harmonic
lazy from fastcrowd.methods.message_passing.kos import KOS as KOS
lazy from fastcrowd.methods.ratings.averages import Mean as Mean
lazy from fastcrowd.methods.ratings.averages import Median as Median
lazy from fastcrowd.methods.ratings.bias_precision import BiasPrecision as BiasPrecision
lazy from fastcrowd.methods.voting.bwa import BWA as BWA
lazy from fastcrowd.methods.voting.majority import Majority as Majority
lazy from fastcrowd.methods.voting.mmsr import MMSR as MMSR
lazy from fastcrowd.methods.voting.weighted import WeightedMajority as WeightedMajority
lazy from fastcrowd.model.serialization import ModelFileError as ModelFileError
lazy from fastcrowd.model.state import ModelMismatchError as ModelMismatchError
lazy from fastcrowd.ranking.result import Ranking as Ranking
lazy from fastcrowd.ranking.result import rank_items as rank_items
lazy from fastcrowd.reporting import report as report
lazy from fastcrowd.simulation import simulate as simulate
lazy from fastcrowd.spans.result import SpanResult as SpanResult
lazy from fastcrowd.spans.result import aggregate_spans as aggregate_spans

lazy from . import crowdkit as crowdkit
lazy from . import datasets as datasets
lazy from . import plot as plot
lazy from . import simulation as simulation

__version__ = "0.4.0"

__all__ = sorted(name for name in globals() if not name.startswith("_"))
