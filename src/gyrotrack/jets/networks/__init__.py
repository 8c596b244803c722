"""The taggers' networks."""
