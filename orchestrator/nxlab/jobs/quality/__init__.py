"""Data sets in jobs: storing them, fitting them to a workload, running them and scoring the outputs."""
