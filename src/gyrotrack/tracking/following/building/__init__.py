"""From triplets to tracks: pieces, their joins, their members, and the ambiguity resolution."""
