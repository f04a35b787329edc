"""Gathers what a game engine needs to run a job that passed."""
