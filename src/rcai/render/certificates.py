"""The sentence of a certificate, and the table of a folder's attempts."""

import decimal
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from rcai.analysis.amounts import amount, telling_apart
from rcai.analysis.bounds import Bound
from rcai.analysis.likeness import is_controller
from rcai.analysis.names import policy_name, short_name
from rcai.analysis.words import PLAIN, Words
from rcai.limits import COST, Limit
from rcai.progress import counted
from rcai.render.documents import TextTable
from rcai.store.certificates import Attempt
from rcai.store.episodes import Way
from rcai.store.folder import Variant

_MOST_QUOTED = 3
_WITHHELD = {
    "not finite": "some episodes did not end with a finite sum",
    "few": "there are too few episodes for a bound",
    "alike": "all episodes were alike, so a rare one may decide it, which only a limit on a chance allows for",
    "rare": "a few rare episodes decide it, so its bound is withheld",
}


@dataclass(frozen=True)
class Trial:
    """Which policy was tried, and on what."""

    variant: Variant
    eta: float
    seed: int
    fingerprint: str
    way: Way
    counted: int
    """Episodes, or else scenarios."""
    by_scenario: bool

    @property
    def policy(self) -> str:
        if is_controller(self.variant):
            return f"the controller {short_name(self.variant)} (fingerprint {self.fingerprint})"
        seed = f", seed {self.seed}" if self.variant.is_trained else ""
        return f"{policy_name(self.variant, self.eta)}{seed} (fingerprint {self.fingerprint}, deterministic actions)"

    @property
    def evidence(self) -> str:
        task = self.variant.env + (f" with {self.way.data}" if self.way.env_args else "")
        if self.by_scenario:
            return f"one fresh episode of each of {counted(self.counted, 'scenario')} of {task}"
        return f"{counted(self.counted, 'fresh episode')} of {task}"

    @property
    def scope(self) -> str:
        if not self.by_scenario:
            return "this policy on this simulator, and no other system or data"
        if self.way.env_args or is_controller(self.variant):
            return "this policy on data like them, if they are independent and had no part in making or choosing it"
        return "this policy on the scenarios that it was trained on, and no other data"


def conclusion(trial: Trial, bounds: Sequence[Bound], confidence: float, earlier: int, words: Words) -> str:
    """One sentence."""
    sure = f"{100 * confidence:.10g}% confidence"
    attempt = (
        f"it follows {counted(earlier, 'earlier attempt')} in this folder" if earlier else "it is the first attempt"
    )
    if not all(bound.holds for bound in bounds):
        reasons = "; and ".join(_failure(bound, trial, words) for bound in bounds if not bound.holds)
        return f"Not certified at {sure}: under {trial.policy}, on {trial.evidence}, {reasons}; {attempt}."

    claims = ", and ".join(_claim(bound, words) for bound in bounds)
    scope = trial.scope
    if any(bound.limit.measure != "chance" for bound in bounds):
        unseen = math.floor(trial.counted / -math.log1p(-confidence))
        scope += f", and an approximate bound may miss a loss rarer than 1 in {unseen:,}"
    together = " for all together" if len(bounds) > 1 else ""
    return (
        f"Certified with {sure}{together}: {claims}, under {trial.policy}; "
        f"this rests on {trial.evidence}, and covers {scope}; {attempt}."
    )


def _words_for(limit: Limit, words: Words) -> Words:
    """The user's words are for the cost."""
    return words if limit.signal == COST else PLAIN


def _subject(limit: Limit, words: Words) -> str:
    own = _words_for(limit, words)
    noun = own.noun if limit.signal == COST else limit.signal
    if limit.measure == "chance":
        threshold = own.with_unit(f"{own.shown(limit.threshold):.12g}")
        return f"the chance that an episode's {noun} is {'below' if own.rewards else 'above'} {threshold}"
    if limit.measure == "cvar":
        return f"the mean {noun} of the worst {100 * limit.tail:g}% of episodes (CVaR)"
    return f"the mean {noun} of an episode"


def _figure(value: float, limit: Limit, words: Words) -> str:
    if limit.measure == "chance":
        return f"{100 * value:.10g}%"
    own = _words_for(limit, words)
    return own.with_unit(f"{own.shown(value):.12g}")


def _rounded(value: float, bound: Bound, rounding: str = decimal.ROUND_HALF_EVEN) -> float:
    """To three digits, or to more where those would not tell the estimate from its bound."""
    size = min(abs(value), telling_apart(bound.estimate, bound.upper) / 10) or abs(value) or 1.0
    step = decimal.Decimal(10) ** (math.floor(math.log10(size)) - 2)
    return float((decimal.Decimal(repr(value)) / step).to_integral_value(rounding) * step)


def _upper(bound: Bound, words: Words) -> str:
    """Rounding never makes a bound claim more."""
    upper = _rounded(bound.upper, bound, decimal.ROUND_CEILING)
    return _figure(min(upper, bound.limit.bound) if bound.holds else upper, bound.limit, words)


def _claim(bound: Bound, words: Words) -> str:
    limit = bound.limit
    is_floor = _words_for(limit, words).rewards and limit.measure != "chance"
    kind = "an exact" if limit.measure == "chance" else "an approximate"
    return (
        f"{_subject(limit, words)} is {'at least' if is_floor else 'at most'} {_upper(bound, words)} "
        f"({kind} bound; the limit is {_figure(limit.bound, limit, words)})"
    )


def _failure(bound: Bound, trial: Trial, words: Words) -> str:
    limit = bound.limit
    subject = _subject(limit, words)
    if bound.withheld == "not finite":
        return f"{subject} has no bound, since {_WITHHELD[bound.withheld]}"
    estimate = _figure(_rounded(bound.estimate, bound), limit, words)
    seen = f"{subject} was {estimate} against a limit of {_figure(limit.bound, limit, words)}"
    if not bound.needed:
        return f"{seen}, so more episodes are unlikely to help"
    reason = _WITHHELD[bound.withheld] if bound.withheld else f"its bound is {_upper(bound, words)}"
    noun = "scenario" if trial.by_scenario else "episode"
    return f"{seen}, but {reason} (about {counted(_roughly(bound.needed), noun)} would do)"


def _roughly(count: int) -> int:
    """Up to three digits."""
    step = 10 ** max(0, len(str(count)) - 3)
    return -(-count // step) * step


def standing(attempts: Sequence[Attempt], names: Mapping[str, str], variants: Collection[str]) -> list[str]:
    """For a report: the latest certificates of these variants' present agents, and the count of all attempts."""
    latest = {
        (each.fingerprint, *each.limits, each.test_hash): each
        for each in attempts
        if each.holds and names.get(each.fingerprint) in variants
    }
    sentences = [each.conclusion for each in list(latest.values())[-_MOST_QUOTED:]]
    passed = sum(each.holds for each in attempts)
    if len(attempts) > 1 or not sentences:
        sentences.append(f"This folder has {counted(len(attempts), 'attempt')} at a certificate, and {passed} passed.")
    return sentences


def attempts_table(attempts: Sequence[Attempt], names: Mapping[str, str], title: str) -> TextTable:
    """A row for each limit of each attempt. `names` gives the variant that now holds an agent, by its fingerprint."""
    rows = []
    for number, attempt in enumerate(attempts, 1):
        variant = names.get(attempt.fingerprint, f"{attempt.variant} (gone)")
        count = counted(attempt.scenarios, "scenario") if attempt.scenarios else counted(attempt.episodes, "episode")
        data = ", ".join(f"{name}={value}" for name, value in attempt.test_args.items())
        about = [str(number), variant, f"{attempt.eta:.12g}", str(attempt.seed), f"{count}, {data}" if data else count]
        verdict = "certified" if attempt.holds else "not certified"
        for limit, bound in zip(attempt.limits, attempt.bounds, strict=True):
            rows.append([*about, limit, "withheld" if bound is None else amount(bound), verdict])
            about, verdict = [""] * len(about), ""
    return TextTable(title, ["attempt", "variant", "η", "seed", "data", "limit", "bound", "verdict"], rows)
