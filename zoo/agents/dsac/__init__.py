"""The distributional soft actor-critic, for Box actions."""

behavior_version = 1  # see zoo/provenance/behavior.py
