"""Reading settings as users write them: key=value arguments and YAML files."""
