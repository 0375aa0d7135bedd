"""The sentence of a certificate, and the table of a folder's attempts."""

import decimal
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rcai.errors import exactly
from rcai.limits import COST, Limit, parse_limit, parse_limits
from rcai.notices import Notice
from rcai.progress import counted
from rcai.reporting.text.documents import PathShortener
from rcai.reporting.text.tables import TextTable
from rcai.stats.bounds import Bound
from rcai.stats.formatting import PLAIN, Words, amount, as_typed, telling_apart
from rcai.stats.names import eta_cell, policy_name, short_name
from rcai.stats.variants import is_controller
from rcai.store.certificates import Attempt
from rcai.store.episodes import EvaluationProtocol
from rcai.store.folder import Variant

_MOST_QUOTED = 3
_HASH_SHOWN = 10
_WITHHELD = {
    "not finite": "some episodes did not end with a finite sum",
    "few": "there are too few {noun}s for a bound",
    "alike": "all episodes were alike, so a rare one may decide it, which only a limit on a chance allows for",
    "rare": "a few rare episodes decide it, so its bound is withheld",
}


@dataclass(frozen=True)
class Trial:
    """Which policy was tried, and on what.

    Attributes:
        counted: The independent episodes: all of them, or one for each scenario if `by_scenario`.
        is_held_out: Whether the task played other data than the variant was made with.
        reads_data: Whether the task reads a data file.
        changed_files: The user's files that were edited after the variant copied them.
        notices: What is known to be wrong with the task or its code.
        obstacle: The one among them, if any, which shows that the episodes are no random sample.
    """

    variant: Variant
    eta: float
    seed: int
    fingerprint: str
    way: EvaluationProtocol
    counted: int
    by_scenario: bool
    is_held_out: bool = False
    reads_data: bool = False
    changed_files: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    obstacle: Notice | None = None

    @property
    def policy(self) -> str:
        """The policy, as the sentence names it."""
        if is_controller(self.variant):
            return f"the controller {short_name(self.variant)} (fingerprint {self.fingerprint})"
        seed = f", seed {self.seed}" if self.variant.is_trained else ""
        return f"{policy_name(self.variant, self.eta)}{seed} (fingerprint {self.fingerprint}, deterministic actions)"

    @property
    def task(self) -> str:
        """The task's name, every value that it was built or run with, and which copy of its files ran."""
        config = self.variant.config
        given = {**config.env_args, **self.way.arguments, **config.env_params}
        given |= {name: value for name, value in (("horizon", config.horizon), ("hazard", config.hazard)) if value}
        values = ", ".join(f"{name}={_shown(value)}" for name, value in given.items())
        copy = (config.env_hash or "")[:_HASH_SHOWN]
        versions = [f"rcai's copy {copy}"] if copy else []
        if self.way.env_hash not in ("", copy):
            versions.append(f"test files {self.way.env_hash}")
        built = f"{self.variant.env} with {values}" if values else self.variant.env
        return f"{built} ({', '.join(versions)})" if versions else built

    @property
    def evidence(self) -> str:
        """What the certificate rests on."""
        if self.by_scenario:
            return f"one fresh episode of each of {counted(self.counted, 'scenario')} of {self.task}"
        return f"{counted(self.counted, 'fresh episode')} of {self.task}"

    @property
    def scope(self) -> str:
        """What a certificate covers. Only scenarios that were held out say anything of other data."""
        if self.by_scenario and self.is_held_out:
            return "this policy on data like them, if they are independent and had no part in making or choosing it"
        if self.by_scenario and self.variant.is_trained and not self.way.env_args:
            return "this policy on the scenarios that it was trained on, and no other data"
        if self.by_scenario:
            return "this policy on just these scenarios, which were not held out, and no other data"
        if self.reads_data:
            return "this policy on this simulator with only the data in its files, and no other system or data"
        return "this policy on this simulator, and no other system or data"


def _shown(value: object) -> str:
    return exactly(value) if isinstance(value, float) else str(value)


def conclusion(trial: Trial, bounds: Sequence[Bound], confidence: float, earlier: int, words: Words) -> str:
    """The sentence to quote, after `earlier` attempts in the folder. It holds no absolute path."""
    sure = f"{100 * confidence:.10g}% confidence"
    ending = "; ".join(_reservations(trial, earlier))
    if trial.obstacle:
        sentence = f"Not certified: {trial.policy} was tried on {trial.task}; {ending}. {trial.obstacle}"
    elif not all(bound.holds for bound in bounds):
        reasons = "; and ".join(_failure(bound, trial, words) for bound in bounds if not bound.holds)
        sentence = f"Not certified at {sure}: under {trial.policy}, on {trial.evidence}, {reasons}; {ending}."
    else:
        claims = ", and ".join(_claim(bound, words) for bound in bounds)
        scope = trial.scope
        if any(bound.limit.measure != "chance" for bound in bounds):
            unseen = math.floor(trial.counted / -math.log1p(-confidence))
            scope += f", and an approximate bound may miss a loss rarer than 1 in {unseen:,}"
        together = " for all together" if len(bounds) > 1 else ""
        sentence = (
            f"Certified with {sure}{together}: {claims}, under {trial.policy}; "
            f"this rests on {trial.evidence}, and covers {scope}; {ending}."
        )
    return str(PathShortener(trial.variant.settings, trial.way.arguments)(sentence))


def _reservations(trial: Trial, earlier: int) -> Iterator[str]:
    """The clauses that end every conclusion, so that a quotation cannot lose them."""
    if trial.changed_files:
        verb = "has" if len(trial.changed_files) == 1 else "have"
        yield f"{' and '.join(trial.changed_files)} {verb} changed since the copy was made"
    if trial.notices and not trial.obstacle:
        kinds = ", ".join(dict.fromkeys(notice.kind for notice in trial.notices))
        yield f"it comes with {counted(len(trial.notices), 'warning')} ({kinds})"
    yield f"it follows {counted(earlier, 'earlier attempt')} in this folder" if earlier else "it is the first attempt"


def _subject(limit: Limit, words: Words) -> str:
    display = words if limit.signal == COST else PLAIN
    noun = display.noun if limit.signal == COST else limit.signal
    if limit.measure == "chance":
        threshold = display.with_unit(f"{display.shown(limit.threshold):.12g}")
        return f"the chance that an episode's {noun} is {'below' if display.rewards else 'above'} {threshold}"
    if limit.measure == "cvar":
        return f"the mean {noun} of the worst {100 * limit.tail:g}% of episodes (CVaR)"
    return f"the mean {noun} of an episode"


def _amount(value: float, limit: Limit, words: Words) -> str:
    if limit.measure == "chance":
        return f"{100 * value:.10g}%"
    display = words.of_limit(limit)
    return display.with_unit(f"{display.shown(value):.12g}")


def _rounded(value: float, bound: Bound, rounding: str = decimal.ROUND_HALF_EVEN) -> float:
    """`value` to three digits, or to more where those would not tell the estimate from its bound."""
    size = min(abs(value), telling_apart(bound.estimate, bound.upper) / 10) or abs(value) or 1.0
    step = decimal.Decimal(10) ** (math.floor(math.log10(size)) - 2)
    return float((decimal.Decimal(repr(value)) / step).to_integral_value(rounding) * step)


def _upper(bound: Bound, words: Words) -> str:
    """The bound as text. It is rounded up, so that it never claims more than was shown."""
    upper = _rounded(bound.upper, bound, decimal.ROUND_CEILING)
    return _amount(min(upper, bound.limit.bound) if bound.holds else upper, bound.limit, words)


def _claim(bound: Bound, words: Words) -> str:
    limit = bound.limit
    is_floor = words.of_limit(limit).rewards
    kind = "an exact" if limit.measure == "chance" else "an approximate"
    return (
        f"{_subject(limit, words)} is {'at least' if is_floor else 'at most'} {_upper(bound, words)} "
        f"({kind} bound; the limit is {_amount(limit.bound, limit, words)})"
    )


def _failure(bound: Bound, trial: Trial, words: Words) -> str:
    limit = bound.limit
    subject = _subject(limit, words)
    if bound.withheld == "not finite":
        return f"{subject} has no bound, since {_WITHHELD[bound.withheld]}"
    estimate = _amount(_rounded(bound.estimate, bound), limit, words)
    seen = f"{subject} was {estimate} against a limit of {_amount(limit.bound, limit, words)}"
    noun = "scenario" if trial.by_scenario else "episode"
    if not bound.needed:
        return f"{seen}, so more {noun}s are unlikely to help"
    reason = _WITHHELD[bound.withheld].format(noun=noun) if bound.withheld else f"its bound is {_upper(bound, words)}"
    return f"{seen}, but {reason} (about {counted(_roughly(bound.needed), noun)} would do)"


def _roughly(count: int) -> int:
    """`count`, rounded up to three digits."""
    step = 10 ** max(0, len(str(count)) - 3)
    return -(-count // step) * step


def standing(tried: Sequence[tuple[str, Attempt]]) -> list[tuple[str, Attempt]]:
    """The latest few certificates among these attempts, each with its variant's name."""
    latest = {(each.fingerprint, *each.limits, each.test_hash): (name, each) for name, each in tried if each.holds}
    return list(latest.values())[-_MOST_QUOTED:]


def in_short(
    certified: Sequence[tuple[str, Attempt]], labels: Mapping[str, Variant], attempts: Sequence[Attempt], words: Words
) -> str:
    """For a report's first screen: what the last of the `certified` says, and the count of all `attempts`."""
    passed = sum(each.holds for each in attempts)
    count = f"This folder has {counted(len(attempts), 'attempt')} at a certificate, and {passed} passed."
    if not certified:
        return count
    name, attempt = certified[-1]
    policy = policy_name(labels[name], attempt.eta) + (f", seed {attempt.seed}," if labels[name].is_trained else "")
    limits = " and ".join(map(words.limit, parse_limits(attempt.limits)))
    scope = f"on data like the held-out {as_typed(attempt.test_args)}" if attempt.held_out and attempt.scenarios else ""
    sure = f"{100 * attempt.confidence:.10g}% confidence"
    sentence = f"{policy} is certified with {sure} to keep {limits}, {scope or 'on this simulator and no other data'}."
    return f"{sentence} {count}" if len(attempts) > 1 else sentence


def attempts_table(
    attempts: Sequence[Attempt],
    names: Mapping[str, str],
    title: str,
    words: Words = PLAIN,
    variants: Mapping[str, Variant] | None = None,
) -> TextTable:
    """A row for each limit of each attempt. `names` gives the variant that now holds an agent, by its fingerprint.

    Given the `variants`, a policy that has no η or no seed shows none.
    """
    rows = []
    for number, attempt in enumerate(attempts, 1):
        variant = names.get(attempt.fingerprint, f"{attempt.variant} (gone)")
        count = counted(attempt.scenarios, "scenario") if attempt.scenarios else counted(attempt.episodes, "episode")
        data = as_typed(attempt.test_args) + " (not held out)" * (bool(attempt.test_args) and attempt.held_out is False)
        known = (variants or {}).get(variant)
        eta = eta_cell(known, attempt.eta) if known else f"{attempt.eta:.12g}"
        seed = "none" if known and not known.is_trained else str(attempt.seed)
        about = [str(number), variant, eta, seed, f"{count}, {data}" if data else count]
        verdict = "certified" if attempt.holds else "not certified"
        for limit, bound in zip(map(parse_limit, attempt.limits), attempt.bounds, strict=True):
            upper = "withheld" if bound is None else amount(words.of_limit(limit).shown(bound))
            rows.append([*about, words.limit(limit), upper, verdict])
            about, verdict = [""] * len(about), ""
    return TextTable(title, ["attempt", "variant", "η", "seed", "data", "limit", "bound", "verdict"], rows)
