"""JetClass-like jets: Pythia 8, a particle-flow detector, anti-kT clustering and truth matching."""
