"""Takes marks to Canvas and Moodle, and the grader itself to Gradescope."""
