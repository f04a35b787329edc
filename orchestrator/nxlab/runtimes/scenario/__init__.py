"""Arm's Scenario Runner."""
