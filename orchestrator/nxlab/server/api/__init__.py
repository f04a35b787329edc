"""These modules serve the HTTP API."""
