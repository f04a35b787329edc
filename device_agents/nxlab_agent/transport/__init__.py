"""A phone is reached through an adb server, which is on this machine or behind SSH."""
