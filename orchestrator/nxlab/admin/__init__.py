"""An operator's upkeep: backup, gc and doctor."""
