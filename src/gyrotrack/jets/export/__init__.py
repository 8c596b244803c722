"""Taggers for other runtimes."""
