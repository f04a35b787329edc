"""Series, and the path from a suspect point to a confirmed regression."""
