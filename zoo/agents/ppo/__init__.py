"""PPO with an interchangeable penalty."""

behavior_version = 1  # see zoo/provenance/behavior.py
