"""The training loop, with its hooks and checkpoints, on one process or several."""
