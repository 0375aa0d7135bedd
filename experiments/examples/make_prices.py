"""Write the two years of made-up prices: two peaks a day, and on every other day or so a spike of one hour."""

from pathlib import Path

import numpy as np
import pandas as pd

DAYS = 365

for year in (2024, 2025):
    random = np.random.default_rng(year)
    prices = 50 - 35 * np.sin(np.arange(24) * np.pi / 6) + random.normal(0, 5, (DAYS, 24))
    for day in np.flatnonzero(random.random(DAYS) < 0.5):
        prices[day, random.integers(2, 24)] = random.uniform(250, 400)
    dates = pd.date_range(f"{year}-01-01", periods=DAYS).repeat(24)
    table = pd.DataFrame({"date": dates, "price": prices.round().astype(int).ravel()})
    table.to_csv(Path(__file__).with_name(f"prices-{year}.csv"), index=False)
