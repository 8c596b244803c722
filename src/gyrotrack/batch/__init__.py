"""Jobs over many files: resuming, shards, worker processes and Dask. It knows no model and no domain.

A domain says what to do with one task (`job.py`) or one event (`events.py`), and takes its outputs with
`destination.py`, which checks and locks them. `run.py` does the rest: it hands the tasks out (`runner.py`), keeps
each finished one (`parts.py`), joins them, and records what made the result (`records.py`).
"""
