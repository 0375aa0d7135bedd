"""The learners, and the trainers that join one to a task. A built-in learner is a module and a line in `LEARNERS`."""

from typing import NamedTuple

from rcai.agents import settings


class BuiltInLearner(NamedTuple):
    where: str
    """MODULE:CLASS. It is imported only to train, since it needs JAX."""
    Settings: type[settings.Settings]


LEARNERS = {
    "rsac": BuiltInLearner("rcai.agents.rsac:RSAC", settings.RSACSettings),
    "rspg": BuiltInLearner("rcai.agents.rspg:RSPG", settings.RSPGSettings),
    "dsac": BuiltInLearner("rcai.agents.dsac:DSAC", settings.TailSettings),
    "cvar": BuiltInLearner("rcai.agents.cvar:StaticCVaR", settings.CVaRSettings),
    "ppo": BuiltInLearner("rcai.agents.ppo:PPO", settings.PPOSettings),
    "pathwise": BuiltInLearner("rcai.agents.pathwise:Pathwise", settings.PathwiseSettings),
    "best": BuiltInLearner("rcai.agents.best:Best", settings.BestSettings),
}
DEFAULT = next(iter(LEARNERS))
