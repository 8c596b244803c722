"""Tracks against the truth."""
