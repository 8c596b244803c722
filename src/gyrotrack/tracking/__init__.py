"""The helix tracker: what a solenoid detector adds to the clustering stages."""
