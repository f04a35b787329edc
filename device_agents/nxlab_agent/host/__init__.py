"""This package drives the host device, which is the lab's own machine."""
