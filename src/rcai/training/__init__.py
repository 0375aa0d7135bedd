"""Plan a request, lay its agents out on devices, and run them here or on Slurm."""
