"""Correlated errors between workers."""
