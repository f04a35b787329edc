"""What runs in the app's process, under its uid."""
