"""Moves a student's work into a clean copy of the lesson. Start at `rebuild.rebuild`."""
