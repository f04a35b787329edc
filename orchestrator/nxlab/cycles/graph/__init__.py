"""These modules read a VGF's operators and tensors, to describe the measured layers and advise on them."""
