"""Timings, captures, output checks and statistics."""
