"""Renderings of the result: text, JSON, the page and the plot. They compute nothing."""
