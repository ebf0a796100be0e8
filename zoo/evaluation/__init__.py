"""Policy evaluation: exact on a finite environment, sampled on any other, or from a dataset."""
