channels:
- conda-forge
dependencies:
- python=3.14.8
- pip<=26.2.1
- pip:
  - cloudpickle==3.1.2
  - gymnasium==1.4.0
  - mlflow==3.19.0
  - numpy==2.5.5
  - safetensors==0.8.0
  - scipy==1.18.1
name: mlflow-env
