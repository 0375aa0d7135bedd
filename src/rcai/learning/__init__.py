"""The learners, and the trainers that join one to a task. A built-in learner is a module and a line in `LEARNERS`."""

from typing import NamedTuple

from rcai.learning import settings


class BuiltInLearner(NamedTuple):
    """Where a learner is, and which settings it takes."""

    where: str
    """MODULE:CLASS. It is imported only to train, since it needs JAX."""
    Settings: type[settings.Settings]


LEARNERS = {
    "rsac": BuiltInLearner("rcai.learning.learners.rsac:RSAC", settings.RSACSettings),
    "rspg": BuiltInLearner("rcai.learning.learners.rspg:RSPG", settings.RSPGSettings),
    "dsac": BuiltInLearner("rcai.learning.learners.dsac:DSAC", settings.TailSettings),
    "cvar": BuiltInLearner("rcai.learning.learners.rsac:SAC", settings.CVaRSettings),
    "ppo": BuiltInLearner("rcai.learning.learners.ppo:PPO", settings.PPOSettings),
    "pathwise": BuiltInLearner("rcai.learning.learners.pathwise:Pathwise", settings.PathwiseSettings),
    "best": BuiltInLearner("rcai.learning.learners.best:Best", settings.BestSettings),
}
DEFAULT = "rsac"
"""The learner of a request that names none, unless `training.defaults.usual_learner` chooses `best`."""
_DECLARED = [learner.Settings.declarations() for learner in LEARNERS.values()]
FILLED_IN = {name for each in _DECLARED for name in each if each[name].help is None} - {"env", "algo"}
"""The settings that rcai fills in, and for which no command has an option."""
