"""Wires the parts of a lab together, and runs its background work."""
