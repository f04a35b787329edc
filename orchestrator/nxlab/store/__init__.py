"""All of the lab's SQL, a module per table, returning frozen records; and its content-addressed files.

A function that takes a connection is part of its caller's transaction.
"""
