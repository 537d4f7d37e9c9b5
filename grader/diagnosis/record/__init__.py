"""What a model really got, taken inside it, and what that says of the user's own names."""
