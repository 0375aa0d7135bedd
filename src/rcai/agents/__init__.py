"""Learners, each written as pure functions for one agent."""
