"""Masters in, solution notebooks and learner notebooks out."""
