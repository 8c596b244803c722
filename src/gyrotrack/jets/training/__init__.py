"""From labelled jets to a tagger."""
