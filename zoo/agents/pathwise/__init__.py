"""Gradient ascent on a measure of the return, through a differentiable environment."""

behavior_version = 1  # see zoo/provenance/behavior.py
