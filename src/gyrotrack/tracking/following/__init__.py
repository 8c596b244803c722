"""The general pass, which follows tracks through any detector. `follower.py` runs its stages in order."""
