"""Compiled loops, and all that touches Numba or LLVM."""
