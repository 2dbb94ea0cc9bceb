"""memtrace inside pytest, IPython and Dask."""
