"""Which names a cell's statements bind and use, and so which statements rest on which."""
