"""What else is said of found clusters: the properties that a model has learnt, and how unusual they are."""
