"""The driver for Android phones. docs/phone-protocol.md describes the protocol."""
