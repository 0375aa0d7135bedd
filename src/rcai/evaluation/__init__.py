"""Run saved policies on tasks."""
