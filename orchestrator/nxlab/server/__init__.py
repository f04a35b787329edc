"""The coordinator process: its API, pages, metrics and wiring."""
