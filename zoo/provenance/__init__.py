"""The sources of a stored result, and whether the result is still valid."""
