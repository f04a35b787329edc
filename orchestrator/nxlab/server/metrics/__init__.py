"""This package answers Prometheus' scrapes."""
