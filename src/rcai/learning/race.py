"""The rules of the race that `best` runs: who leads, and who gets another leg.

All policies play the same trial episodes, so two are compared episode by episode.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Scalar

from rcai.learning.objectives.objective import Findings, Scenarios
from rcai.risk import entropic_risk, exp_transform

NO_RISK = float(np.finfo(np.float32).max)
"""Stands for the risk of a stage that has not run. A stage that diverged has NaN."""
NEGLIGIBLE = 0.002
"""A leg must gain this share of the leader's risk, or of ten times its lead over the constant if that is less."""

Costs = Float[Array, " episodes"]


class Lead(NamedTuple):
    """By how much one policy's risk is below another's."""

    size: Scalar
    spread: Scalar
    """The standard deviation of what one episode adds to the size."""

    @classmethod
    def of(cls, costs: Costs, other: Costs, eta: Scalar) -> "Lead":
        """To first order, an episode adds T_η(C − ρ) to the estimate ρ."""
        both = jnp.stack([costs, other])
        risks = entropic_risk(both, eta)
        terms = exp_transform(both - risks[:, None], eta)
        return cls(risks[1] - risks[0], (terms[1] - terms[0]).std())

    def error(self, independent: float) -> Scalar:
        """Return the standard error of the size, if it rests on so many independent episodes."""
        return self.spread / independent**0.5


class Standings(NamedTuple):
    """How the race stands. Costs are NaN until a policy has had finite ones."""

    risks: Float[Array, " stages"]
    """The least risk that each stage has reached. The winner's is that of the leading policy."""
    winner: Scalar
    """The number of the leading stage."""
    leading: Costs
    latest: Costs
    """The costs of the policy from which the next leg goes on."""
    is_gaining: Bool[Array, ""]
    """Whether the stage that is under way has earned another leg."""

    @classmethod
    def first(cls, stages: int, episodes: int) -> "Standings":
        unknown = jnp.full(episodes, jnp.nan, jnp.float32)
        return cls(jnp.full(stages, NO_RISK), jnp.int32(-1), unknown, unknown, jnp.array(False))

    def after(
        self, stage: Scalar, costs: Costs, eta: Scalar, constant: int, scenarios: float
    ) -> tuple["Standings", Bool[Array, ""]]:
        """Enter the costs of a stage's latest policy, and say whether it takes the lead.

        It must be ahead by a standard error, since a policy that has met no rare disaster yet looks good. The stage is
        gaining if this leg has clearly improved it, and one more such leg would bring it level with the leader.
        That gain should hold on other `scenarios` too, so their episodes count once.
        """
        # Each comparison is written so that a NaN in an earlier policy's costs favours this one.
        is_sound = jnp.isfinite(costs).all()
        risk = jnp.where(is_sound, entropic_risk(costs, eta), jnp.nan)
        lead, gain = (Lead.of(costs, other, eta) for other in (self.leading, self.latest))
        leads = is_sound & ~(lead.size <= lead.error(len(costs)))

        least = jnp.where(leads, risk, risk + lead.size)
        negligible = NEGLIGIBLE * jnp.fmin(jnp.abs(least), 10 * (self.risks[constant] - least))
        has_stalled = gain.size <= jnp.maximum(gain.error(min(len(costs), scenarios)), negligible)
        is_gaining = is_sound & ~has_stalled & ~(gain.size < -lead.size)

        before = self.risks[stage]
        known = jnp.where(stage == self.winner, before, jnp.fmin(before, risk))
        risks = self.risks.at[stage].set(jnp.where(leads | (before == NO_RISK), risk, known))
        winner = jnp.where(leads, stage, self.winner)
        return Standings(risks, winner, jnp.where(leads, costs, self.leading), costs, is_gaining), leads


def findings_of(kept: Mapping[str, np.ndarray], stages: Sequence[str], scenarios: Scenarios) -> Findings:
    """Describe one agent's race, from the arrays that it has `kept`."""
    winner = int(kept["race.winner"])
    risks = np.where(kept["race.risks"] < NO_RISK, kept["race.risks"], np.nan)
    found: Findings = {
        "winner": stages[winner] if winner >= 0 else "",
        "margin": float(np.fmin.reduce(np.delete(risks, winner)) - risks[winner]),
        "diverged_stages": " ".join(np.array(stages)[np.isnan(kept["race.risks"])]),
        "leg_steps": float(kept["leg_steps"]),
    }
    found |= {f"risk_{name}": float(risk) for name, risk in zip(stages, risks, strict=True)}
    if "leads" not in kept:
        return found

    seen, held_back = (Lead(*each) for each in kept["leads"].tolist())
    episodes = len(kept["race.leading"])
    of_training = scenarios.in_all - scenarios.tried if math.isfinite(scenarios.in_all) else episodes
    error = math.hypot(seen.error(min(of_training, episodes)), held_back.error(min(scenarios.tried, episodes)))
    return found | {"lead_seen": float(seen.size), "lead_held_back": float(held_back.size), "lead_error": error}
