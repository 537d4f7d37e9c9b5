"""Grades a class: intake, repair, execution, results. Start at `command` or `grade_class`."""
