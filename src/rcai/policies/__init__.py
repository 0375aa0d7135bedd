"""The kinds of policy. A policy is a kind and its arrays."""
