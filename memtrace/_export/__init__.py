"""Writers of the event stream: Kokkos files, CSV, Perfetto and dot."""

# For each format of `memtrace export`: the module that writes it, and the suffix of its file.
FORMATS = {
    "memspace_usage": ("memspace_usage", ""),  # several files, into a folder
    "mem_events": ("mem_events", ".mem_events"),
    "csv": ("csv_table", ".csv"),
    "perfetto": ("perfetto", ".pftrace"),
    "dot": ("dot", ".dot"),
}
