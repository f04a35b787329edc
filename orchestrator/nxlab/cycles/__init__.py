"""Decodes neural-statistics captures, and has MLIA confirm them."""
