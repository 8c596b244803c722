"""A tracker gives a right answer, or none: what an event looks like, against what training looked like."""
