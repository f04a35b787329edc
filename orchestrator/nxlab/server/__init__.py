"""These packages make up the coordinator process: its API, pages, metrics and wiring."""
