"""The taggers' networks, in torch. `models` lists them, and `fused` holds faster twins of two."""
