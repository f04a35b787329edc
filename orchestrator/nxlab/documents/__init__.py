"""These are the types of the JSON that the API serves and the CLI prints. What was not measured is null, never 0.

These are TypedDicts so that the client stays quick to import, while the API still derives its schema from them.
"""

SCHEMA_VERSION = 1
NO_SUITE = "@published"  # in labels and links, for the series of a published name; no suite's name holds an @
