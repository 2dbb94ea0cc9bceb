"""Finds files, groups processes into jobs, and sums over them."""
