"""One directory for each algorithm, whose `settings.py` lists its agents in `AGENTS`."""
