"""Write orders.csv in a spreadsheet format, for a shop that orders close to its forecast."""

import numpy as np
import pandas as pd
from shop import Shop

shop = Shop()
rng = np.random.default_rng(0)
rows = []
for season in range(3000):
    (day, forecast), _ = shop.reset(seed=season)
    for _ in range(10):
        order = max(rng.normal(forecast, 2.5), 0)
        next_observation, profit, *_ = shop.step([order])
        rows.append((f"S-{season:04}", int(day), forecast, order, profit))
        day, forecast = next_observation

orders = pd.DataFrame(rows, columns=["Season", "Day", "Forecast", "Ordered", "Profit"])
orders.to_csv("orders.csv", sep=";", decimal=",", float_format="%.2f", index=False, mode="x")
