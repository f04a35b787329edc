"""Tables, migrations and content-addressed files."""
