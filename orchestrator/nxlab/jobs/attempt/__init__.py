"""One try of a run on one device."""
