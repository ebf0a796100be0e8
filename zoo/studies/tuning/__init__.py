"""`zoo tune`: a hyperparameter search with an equal budget for each task and row of a study."""
