"""Writes a process's events in other formats: Kokkos files, CSV, Perfetto and dot."""

# For each format of `memtrace export`: the module and function that write it, and its suffix.
FORMATS = {
    "memspace_usage": ("text_files", "write_timelines", ""),  # several files, into a folder
    "mem_events": ("text_files", "write_events", ".mem_events"),
    "csv": ("text_files", "write_csv", ".csv"),
    "perfetto": ("perfetto", "write", ".pftrace"),
    "dot": ("dot", "write", ".dot"),
}
