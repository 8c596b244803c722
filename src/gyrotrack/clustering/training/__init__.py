"""Training a `Clusterer`: the only part of this package that sees the truth, beside the scorers."""
