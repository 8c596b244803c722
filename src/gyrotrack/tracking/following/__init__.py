"""The general pass, which follows tracks through any detector. Its searches are `forwarding/` and `follower.py`."""
