"""Building images and running containers."""
