"""Confidence intervals and tests, over episodes and across seeds."""
