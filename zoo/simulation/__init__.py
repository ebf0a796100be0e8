"""Turns a user's environment into a batch of sub-environments that step together."""
