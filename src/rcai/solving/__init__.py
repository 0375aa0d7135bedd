"""`solve`: exact policies of the built-in tasks, and of a user's own problem."""
