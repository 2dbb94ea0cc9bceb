"""The memtrace command: a module for each verb."""
