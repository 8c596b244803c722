"""Jobs over many files: resuming, shards, worker processes and Dask. It knows no model and no domain.

A domain's `jobs.py` says what to do with one task (`job.py`). `run.py` does the rest: it checks and locks the
outputs (`destination.py`), hands the tasks out (`runner.py`), keeps each finished one (`parts.py`), and joins them.
"""
