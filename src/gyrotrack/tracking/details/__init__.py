"""What lies behind a fitted track: its hits' residuals, its holes, and its state anywhere along it."""
