"""What comes out of a run: latency, cycles and outputs."""
