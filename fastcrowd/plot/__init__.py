"""Plots of a result. Each function draws on `ax`, or on a new figure, and returns the axes.

Examples
--------
>>> import fastcrowd as fc
>>> figure = fc.plot.workers(fc.aggregate("examples/votes.csv")).figure
"""

from fastcrowd.plot.label_plots import calibration, confidence, confusion, convergence, forecast
from fastcrowd.plot.ranking_plots import leaderboard
from fastcrowd.plot.worker_plots import workers

__all__ = [
    "calibration",
    "confidence",
    "confusion",
    "convergence",
    "forecast",
    "leaderboard",
    "workers",
]
