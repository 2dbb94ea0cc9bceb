"""Reads the two text formats of Kokkos Tools."""
