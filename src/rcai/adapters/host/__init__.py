"""Run a task of Gymnasium or the old Gym, in processes of its own, as if it were written in JAX.

| in rcai's process | |
|---|---|
| `task` | A `Task` whose reset and step are callbacks. Nothing above it needs to know. |
| `episodes` | Leads each callback to the copy of the task that is in that episode. |
| `pool` | Starts, asks and ends the workers. |

| in a worker, which imports no JAX | |
|---|---|
| `worker` | Answers the pool. |
| `making` | Builds the task, at given parameters. |
| `playing` | Resets and steps one copy, and reads what it returns. |
| `probe` | Plays a few episodes, to learn what the task returns and whether it repeats. |
"""
