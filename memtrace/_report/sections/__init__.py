"""The sections of a summary: each module renders one part of the model."""
