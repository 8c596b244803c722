"""The stages from hits to track candidates. `rounds` runs them in order."""
