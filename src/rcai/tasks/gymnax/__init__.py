"""Make a task of a gymnax environment: a registered one, or a user's own."""
