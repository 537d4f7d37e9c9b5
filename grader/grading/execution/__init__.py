"""Runs hand-ins within limits and judges their answers. Start at `runner.open_runner`."""
