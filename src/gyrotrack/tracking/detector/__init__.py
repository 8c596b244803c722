"""What a model knows of its detector, and hits placed in it."""
