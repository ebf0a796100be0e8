"""Policies, which map observations to actions, and their stored format. No Lightning is needed."""
