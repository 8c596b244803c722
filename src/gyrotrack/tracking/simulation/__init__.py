"""TrackML-like events from packages alone: Pythia 8, then ACTS Fatras, then our digitisation."""
