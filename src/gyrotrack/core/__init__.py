"""What every job shares: errors, atomic writes, settings, threads and compiled loops."""
