"""The driver for Android phones. docs/phone-protocol.md describes what it says to them."""
