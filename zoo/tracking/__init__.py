"""MLflow: runs, the model registry, and the pyfunc that serves a policy."""
