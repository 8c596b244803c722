"""Training with a sieve: its own networks, and patches of its graphs for the GNN."""
