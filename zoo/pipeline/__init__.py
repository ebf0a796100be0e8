"""The DVC project: its stages, generated from the study files, and what each one runs."""
