# conda env create -f environment.yml && conda activate batch-clinic && grader lab
name: batch-clinic
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu>=2.11,<3 # pytorch-gpu on a machine with CUDA
  - transformers>=5.15,<6
  - datasets>=4.0,<6
  - accelerate>=1.10,<2
  - matplotlib-base>=3.10
  - jupyterlab>=4.4,<5
  - ipywidgets>=8
  - pip
  - pip:
      - -e .
