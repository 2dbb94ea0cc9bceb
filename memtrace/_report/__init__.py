"""Renderings of the model: text, JSON, the page and the plot. They compute nothing."""
