"""A job over many files: processes, shards, Dask and resuming."""
