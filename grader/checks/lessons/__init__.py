"""One module for each notebook, named lesson_NN."""
