"""Play a task of Gymnasium or the old Gym as a plain loop would.

Each core has a worker process, which holds one copy of the task and plays whole episodes on it, one after another.
The policy acts there too, in NumPy. No compiled program calls back to Python.

| in rcai's process | |
|---|---|
| `task` | The task's parameters, spaces and trial episodes. |
| `pool` | Starts, lends and ends the workers. |

| in a worker, which imports no JAX of its own | |
|---|---|
| `worker` | Answers the pool's requests. |
| `making` | Builds the task, at given parameters. |
| `parameters` | Finds its numbers by name, and puts others in place while its constructor runs. |
| `wrappers` | Tells what its wrappers mean for its length, its actions and its units. |
| `playing` | Resets and steps the copy. |
| `seeding` | Finds its random generators, and seeds each at every reset. |
| `acting` | Hands it an action, and reads which actions it allows. |
| `reading` | Reads what its reset and step return. |
| `episode` | Plays one episode under a policy. |
| `policies` | The policies: networks, controllers and random actions. |
| `experience` | Plays training episodes, and packs their steps into rows for a learner. |
| `probe` | Plays a few random episodes, to learn what the task returns. |
"""
