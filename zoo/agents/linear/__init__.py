"""Tabular and linear actor-critics, whose per-step rules are Numba kernels."""

behavior_version = 1  # see zoo/provenance/behavior.py
