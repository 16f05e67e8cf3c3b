"""Scores and ranks from pairwise comparisons.

A table is read into `Comparisons`, grouped into a `ComparisonGraph`, and fitted by Bradley-Terry.
A `Ranking` computes intervals and worker estimates from that fit when they are first requested.
"""
