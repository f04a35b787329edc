"""This package holds all that touches a device: transports, drivers, probes and the on-device script."""
