"""Runs inside the traced process. Imports little, and from the standard library only."""
