"""The command `solve`, which reads a problem, calls a solver of `rcai.exact`, and stores the solution.

`solve.py` does that for a built-in task, and `problem_file.py` for a user's own problem.
"""
