"""The ways to a phone: an adb server, here or over SSH."""
