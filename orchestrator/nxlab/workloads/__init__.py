"""Reading and checking scenarios, VGFs and tensors."""
