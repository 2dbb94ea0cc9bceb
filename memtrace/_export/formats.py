"""The formats of `memtrace export`: the module that writes each, and the file's suffix."""

FORMATS = {
    "memspace_usage": ("memspace_usage", ""),  # several files, into a folder
    "mem_events": ("mem_events", ".mem_events"),
    "csv": ("csv_table", ".csv"),
    "perfetto": ("perfetto", ".pftrace"),
    "dot": ("dot", ".dot"),
}
