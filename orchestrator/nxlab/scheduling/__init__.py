"""Selectors, matching and health policy: pure functions of plain data."""
