"""Play a task of Gymnasium or the old Gym as a plain loop would.

Each core has a worker process, which holds the task and plays whole episodes on it, one after another. The policy acts
there too, in NumPy. No compiled program calls back to Python.

| in rcai's process | |
|---|---|
| `task` | The task's parameters, spaces and trial episodes. |
| `notices` | What a user should know of the task. |
| `pool` | Starts, lends and ends the workers. |

| in a worker, which imports no JAX of its own | |
|---|---|
| `worker` | Answers the pool's requests. |
| `builder`, `parameters`, `wrappers` | Build the task at given parameters, and tell what its wrappers mean. |
| `stepper`, `seeding`, `actions`, `returns` | Reset and step it: its generators, its masks, and what it returns. |
| `episode`, `policies` | Play one episode under a network, a controller or random actions. |
| `experience` | Plays training episodes, and packs their steps into rows for a learner. |
| `trials` | Plays a few random episodes, to learn what the task returns. |
"""

PREFIX = "gym:"
"""The name of a registered task starts with this."""
