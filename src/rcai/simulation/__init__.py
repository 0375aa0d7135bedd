"""What a task is to rcai, the checks on one, and the simulator that steps it."""
