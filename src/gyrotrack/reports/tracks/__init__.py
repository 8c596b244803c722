"""The tracks' report."""
