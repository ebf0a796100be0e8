"""Studies: many runs from one YAML file, trained, evaluated, reported and registered."""
