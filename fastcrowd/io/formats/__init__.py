"""Readers of file formats and frames, each of which gives named columns."""
