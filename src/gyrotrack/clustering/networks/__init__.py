"""The edge GNN, and the Set Transformer with pivots."""
