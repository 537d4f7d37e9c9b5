"""The rules, one module for each stage of a pipeline."""
