"""How often does `report` give a verdict where there is no difference, and where one is planted?

Each simulated study compares four η with η = 0, with the correction that `report` applies.
"""

import numpy as np

from experiments.measure import save
from rcai.analysis.statistics import ALPHA, compare

STUDIES, COMPARISONS = 4000, 4
POPULATIONS = {
    "normal": lambda rng, n: rng.normal(0, 1, n),
    "log-normal": lambda rng, n: rng.lognormal(0, 1, n),
    "a tenth fail": lambda rng, n: rng.normal(0, 1, n) + 30 * (rng.random(n) < 0.1),
    "a fifth diverge": lambda rng, n: np.where(rng.random(n) < 0.2, np.nan, rng.normal(0, 1, n)),
}
PLANTED = 1.5

rng, rows = np.random.default_rng(0), []
for name, draw in POPULATIONS.items():
    for seeds in (5, 10, 20):
        false = found = 0
        for _ in range(STUDIES):
            baseline, others = draw(rng, seeds), [draw(rng, seeds) for _ in range(COMPARISONS)]
            verdicts = {compare(other, baseline, ALPHA / COMPARISONS).verdict for other in others}
            false += bool(verdicts & {"better", "worse"})
            found += compare(others[0] - PLANTED, baseline, ALPHA / COMPARISONS).verdict == "better"
        rows.append({"population": name, "seeds": seeds, "any_false": false / STUDIES, "found": found / STUDIES})
save("false-verdicts", rows)
