import mlflow

from zoo.tracking.pyfunc import PolicyModel

mlflow.models.set_model(PolicyModel())
