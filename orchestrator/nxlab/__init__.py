"""A device lab for Arm's neural accelerator. The Python API for users is `nxlab.client`."""

__version__ = "0.3.0"
