"""Distributional agents: IQN, QR-DQN, and IQN for the CVaR of the whole return."""

behavior_version = 1  # see zoo/provenance/behavior.py
