"""Improving a tracker on events that have no labels."""
