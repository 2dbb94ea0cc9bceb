"""The trace file and the names of files: the only contract between recording and reading."""
