"""Taggers for FPGAs: fixed-point networks that learn their own numbers of bits."""
