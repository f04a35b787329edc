"""Waiting runs, and who gets the free devices."""
