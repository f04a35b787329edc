"""This package scores outputs against their targets and against the float model."""
