"""The machinery of check and hint. `lessons` has one module for each notebook."""
