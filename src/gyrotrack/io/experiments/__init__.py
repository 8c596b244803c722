"""Other projects' files and columns, under our names."""
