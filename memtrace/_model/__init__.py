"""Turns batches of events into one typed result."""
