"""Each file measures one thing about a pipeline, and knows no cause. Causes name the results."""
