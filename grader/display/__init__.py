"""Batches, results and findings as HTML and as plain text."""
