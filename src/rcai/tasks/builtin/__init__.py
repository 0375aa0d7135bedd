"""The built-in tasks. Each is one module with a `BuiltIn` named `TASK`."""
