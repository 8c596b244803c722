"""From a cloud to its starting graph."""
