"""The devices and hosts of a lab: finding them, watching their health and keeping their records."""
