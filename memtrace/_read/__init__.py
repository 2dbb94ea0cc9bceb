"""Turns the bytes of traces and Kokkos files into batches of events."""
