"""A VGF's operators and tensors: what they say of the measured layers, and what to change."""
