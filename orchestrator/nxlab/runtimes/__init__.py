"""The programs that run a workload on a device. Each has a folder."""
