"""These modules turn a model into a ready workload, inside a pinned toolchain."""
