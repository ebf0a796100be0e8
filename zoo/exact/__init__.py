"""Exact moments, return distributions and optimal policies of finite environments."""
