"""Exports generated networks, and compares each graph with its source on the TOSA reference model."""
