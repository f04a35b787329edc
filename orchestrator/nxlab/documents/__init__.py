"""The JSON that the API serves and the CLI prints. What was not measured is null, never 0.

These are TypedDicts so that the client stays quick to import, while the API still derives its schema from them.
"""

SCHEMA_VERSION = 1
