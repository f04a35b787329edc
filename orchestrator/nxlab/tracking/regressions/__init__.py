"""This package keeps series, and takes a suspect point to a confirmed regression."""
