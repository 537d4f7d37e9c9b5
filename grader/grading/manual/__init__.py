"""`grader mark`: what a person enters, into the gradebook that the formgrader uses too."""
