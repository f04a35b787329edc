"""This package registers and builds the lab's runners."""
