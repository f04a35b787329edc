"""Exports a scenario whose graphs are models, and runs it in float for its calibration and its reference."""
