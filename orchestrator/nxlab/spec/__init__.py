"""Declares each option of a job and of a subject once. Everything else that lists options is made from that."""
