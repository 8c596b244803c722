"""Pile-up decomposition: fitted tracks into collisions."""
