"""Any container as one checked table, and tables as files."""
