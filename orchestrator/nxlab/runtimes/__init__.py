"""Each program that can run a workload on a device has a folder here, and follows `interface.Runtime`."""
