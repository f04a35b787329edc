"""Model Explorer sessions."""
