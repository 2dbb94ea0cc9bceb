"""Advice: each rule is a small function from the result to a sentence."""
