"""Fused loops on 64 jets at a time: features, the PM-MLP's particles (also on GPUs) and geodesic attention.

Numba compiles them once for all geometries. The geometry comes from `geometry.scales`, the
same source that torch runs; only the loops over a vector's components are written here.
"""
