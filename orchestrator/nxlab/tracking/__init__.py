"""Suites and their nights, and the series and regressions that come of them."""
