"""Three worked applications of `gyrotrack clusters`, each with a simulation and a classical baseline."""
