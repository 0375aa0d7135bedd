"""When a stored variant can gain no more agents, because today's would not be trained as its own were."""

from collections.abc import Sequence

from rcai.errors import InputError
from rcai.store.batches import Agent, BatchStore
from rcai.training.algorithms import Algorithm


def obstacle(store: BatchStore, agents: Sequence[Agent], rule: int | None) -> str | None:
    """Why the variant cannot bring these agents to an end, if it cannot. `rule` is that of this release's learner."""
    variant = store.variant
    is_of_another_rule = variant.settings.get("rule") != rule
    stranded = {agent for batch in store.all() if not batch.can_resume for agent in batch.agents}
    if is_of_another_rule and store.unfinished(agents):
        return (
            f"its agents learned by rule {variant.settings.get('rule')} of {variant.settings['algo']}, this release "
            f"has rule {rule}, and agents of two rules are never pooled"
        )
    if asked := sorted(stranded.intersection(agents)):
        eta, seed = asked[0]
        return f"an earlier release left its agent of η = {eta:g} and seed {seed} unfinished, and that cannot resume"
    return None


def refusal(name: str, reason: str) -> InputError:
    return InputError(f"{name} cannot be continued: {reason}. It keeps what it has. Use another --name or --dir.")


def check_can_train(store: BatchStore, agents: Sequence[Agent]) -> None:
    """For a process that trains without a plan of its own, such as a Slurm job that was queued before an upgrade."""
    settings = store.variant.settings
    rule = Algorithm.of(store.folder, store.variant).model.rule_for(settings)
    if reason := obstacle(store, agents, rule):
        raise refusal(store.variant.name, reason)
