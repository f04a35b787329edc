"""These modules do an operator's upkeep: backups, gc, verification and the doctor."""
