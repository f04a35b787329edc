"""Suites: their definitions, schedule, nights and reports."""
