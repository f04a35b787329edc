"""A virtual Android device. `__main__` is its first process."""
