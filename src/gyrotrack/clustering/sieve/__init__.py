"""The sieve, which thins the candidate pairs of thin clusters by how they line up. `stages` has the outline."""
