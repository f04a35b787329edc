"""This package decides what each kind of job launches, and judges the results."""
