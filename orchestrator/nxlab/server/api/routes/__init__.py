"""Each module here holds the routes of a few related resources."""
