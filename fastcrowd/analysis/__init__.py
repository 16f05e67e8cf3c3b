"""Analyses of votes and results: agreement, dependence, evaluation, prevalence and budgets."""
