"""A tracker as a shared library with a C header."""
