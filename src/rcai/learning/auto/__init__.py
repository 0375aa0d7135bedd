"""What the presets `auto` and `quick` add to the paper's learners, so that one set of settings serves many tasks.

The presets `fast` and `paper` use none of it. docs/method.md gives the reason for each part.

| module | what it adds |
|---|---|
| `normalisation` | Observation normalisation, cost scaling and entropy annealing. |
| `adaptation` | Early termination on unstable plants. |
| `exploration` | Held exploration. |
| `critics` | Weighting by noise, a floor on targets, and cross-entropy for discrete actors. |
| `rare_states` | Prioritised replay of rare states. |
| `checkpoints` | Checkpoint selection. |
"""
