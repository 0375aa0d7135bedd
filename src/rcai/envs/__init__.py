"""What a task is to rcai, the adapters that make one, and the simulator that steps it."""
