"""Converts a model's linear layers. `convert.py` lists the steps, and docs/convert.md the rules."""
