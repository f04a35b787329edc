"""These modules find a lab's devices and hosts, watch their health and keep their records."""
