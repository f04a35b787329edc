"""This package keeps suites, starts their nights and reports on them."""
