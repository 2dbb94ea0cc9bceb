"""The sections of a summary: each module renders the findings, or one part of the model."""
