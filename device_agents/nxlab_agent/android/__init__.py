"""This package drives Android phones. device_agents/README.md describes the protocol."""
