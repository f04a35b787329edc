"""Scores of outputs against their targets and against the float model."""
