"""Virtual devices: their containers and their adb server."""
