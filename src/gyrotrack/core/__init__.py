"""What every job shares: errors, settings, progress, devices, processes, and writing outputs safely."""
