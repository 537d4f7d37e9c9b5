"""Keeps the marks, and writes the tables and pages that are made from them."""
