"""Canonical ids and labels for a table of answers."""
