"""`zoo frontier`: the trade-off between mean and CVaR in an environment, and a recommendation."""
