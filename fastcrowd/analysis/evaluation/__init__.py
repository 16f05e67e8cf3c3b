"""Evaluation of results against true labels."""
