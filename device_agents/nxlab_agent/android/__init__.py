"""The driver for Android phones. device_agents/README.md describes the protocol."""
