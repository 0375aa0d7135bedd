"""Find, keep and run the code that a user brings: a task, a controller or a learner."""
