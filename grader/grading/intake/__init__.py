"""Finds out who handed in what, however it was named, saved or packed."""
