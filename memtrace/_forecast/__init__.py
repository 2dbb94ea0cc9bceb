"""Predicts the memory of a run at one size from runs at other sizes."""
