"""The DataModules, which own the environments and the random number generators of training."""
