"""Measuring taggers and jets."""
