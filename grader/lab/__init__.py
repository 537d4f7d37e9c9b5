"""`grader lab`: the work folder, JupyterLab's settings, and a head start for kernels."""
