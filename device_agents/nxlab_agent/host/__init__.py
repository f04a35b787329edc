"""The driver for the host device."""
