"""nxlab's speed and memory beside their baselines. benchmarks/README.md has the method."""
