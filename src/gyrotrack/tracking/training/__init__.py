"""Training the helix tracker, stage by stage. Truth is known here and nowhere else."""
