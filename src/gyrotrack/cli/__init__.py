"""The `gyrotrack` command: argument parsing and progress display only."""
