"""Choose a variant's loop, objective and normaliser, and join them to its learner."""

from rcai.learning.actor_critic import CriticLearner
from rcai.learning.auto.normalisation import Normaliser, RunningNormaliser
from rcai.learning.gym_loops import loop_on
from rcai.learning.learner import Learner
from rcai.learning.learners.best import Best, BestTrainer
from rcai.learning.learners.pathwise import Pathwise, PathwiseTrainer
from rcai.learning.objectives.cvar import CVaR
from rcai.learning.objectives.lagrangian import Lagrangian
from rcai.learning.objectives.objective import Objective, Scenarios
from rcai.learning.off_policy import OffPolicyTrainer
from rcai.learning.on_policy import OnPolicyTrainer
from rcai.learning.settings import CVaRSettings, RSACSettings, Settings, is_long
from rcai.learning.trainer import Trainer
from rcai.simulation.simulator import Simulator
from rcai.simulation.spaces import Discrete

_LOOPS: dict[type, type[Trainer]] = {
    Best: BestTrainer,
    Pathwise: PathwiseTrainer,
    CriticLearner: OffPolicyTrainer,
    Learner: OnPolicyTrainer,
}


def loop_for(learner_class: type[Learner]) -> type[Trainer]:
    """A learner gets the loop of its nearest base class."""
    return next(_LOOPS[base] for base in learner_class.__mro__ if base in _LOOPS)


def objective_for(settings: Settings) -> type[Objective]:
    """Return the objective that these settings ask for."""
    if isinstance(settings, RSACSettings) and settings.limit:
        return Lagrangian
    if isinstance(settings, CVaRSettings):
        return CVaR
    return Objective


def trainer_for(
    learner_class: type[Learner], settings: Settings, simulator: Simulator, scenarios: Scenarios
) -> Trainer:
    """Return the trainer of a variant."""
    objective = objective_for(settings)
    is_auto_rsac = settings.algo in ("rsac", "best") and settings.auto and objective is Objective
    task = simulator.task
    return loop_on(simulator, loop_for(learner_class))(
        learner_class=learner_class,
        objective_class=objective,
        normaliser_class=RunningNormaliser if settings.auto else Normaliser,
        simulator=simulator,
        static=tuple(settings.fixed().items()),
        selects_checkpoints=is_auto_rsac and isinstance(task.actions, Discrete) and is_long(task.horizon),
        scenarios=scenarios,
    )
