"""nxlab's speed and memory beside their baselines. docs/performance.md has the method."""
