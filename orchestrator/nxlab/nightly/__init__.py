"""Suites and regressions."""
