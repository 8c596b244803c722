"""Searching over geometries."""
