# default, or a budget that the studies name, such as smoke.
budget: default
# dvc push stores the trained policies. For git, say git, and remove /models/ from .gitignore.
model_storage: dvc
