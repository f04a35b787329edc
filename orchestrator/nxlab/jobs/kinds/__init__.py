"""What each kind of job launches, and how that is judged."""
