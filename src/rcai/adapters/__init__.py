"""Make a task of what `--env` names: a gymnax environment, a Playground task or a user's class."""
