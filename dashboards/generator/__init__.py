"""Generates Grafana's dashboards. `python -m dashboards.generator` rewrites dashboards/grafana/json."""
