"""Saved models: their state, their files, and migrations from older formats."""
