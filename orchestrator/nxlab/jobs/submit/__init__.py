"""From a request to queued runs."""
