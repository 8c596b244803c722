"""Seeding and forwarding: the quick search, which takes one track at a time. `forwarder.py` is its entry."""
