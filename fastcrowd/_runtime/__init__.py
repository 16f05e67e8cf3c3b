"""Kernel compilation, threads, memory limits, atomic writes and errors."""
