"""Serves the lab's pages. What a job's or a sweep's page says is decided in `nxlab.report`."""
