"""These modules run virtual devices: their containers and their adb server."""
