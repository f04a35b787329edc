"""Each module here holds a few related commands, or something that they share."""
