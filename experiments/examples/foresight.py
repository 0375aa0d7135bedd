"""Write the most that the site could earn on each day of 2025, if it knew the day's prices in advance."""

import numpy as np
import pandas as pd
from battery import CAPACITY, FIRST_CHARGE, INCOME, WEAR, WORTH_AT_NIGHT, Battery

task = Battery("prices-2025.csv")
charges = np.arange(CAPACITY + 1)
stored = charges[None, :] - charges[:, None]  # from the charge of a row to that of a column
profits = []
for prices in task.prices:
    value = WORTH_AT_NIGHT * (charges - FIRST_CHARGE)
    for price in prices[::-1]:
        profit = INCOME - (1 + stored) * price - WEAR * abs(stored) + value[None, :]
        value = np.where(abs(stored) <= 1, profit, -np.inf).max(1)
    profits.append(value[FIRST_CHARGE])
pd.DataFrame({"scenario": task.dates, "reward": profits}).to_csv("foresight-2025.csv", index=False)
