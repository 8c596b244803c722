"""The PM-MLP's per-particle half as fused loops for CPUs and GPUs, 64 jets at a time.

Numba compiles them once for all geometries. The geometry comes from `geometry.scales`, the
same source that torch runs; only the loops over a vector's components are written here.
"""
