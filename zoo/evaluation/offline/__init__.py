"""Off-policy evaluation: runs a policy on a model of a dataset's transitions."""
