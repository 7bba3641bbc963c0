"""Simulated sales lines. Item `pP-V` is variant V of product P, and products 2k and 2k + 1 are complements."""

from functools import cache

import numpy as np
import polars as pl

PRODUCT_COUNT, VARIANT_COUNT = 40, 4


def get_product(item_id):
    return int(item_id[1:].split("-")[0])


@cache
def simulate_sales_lines(basket_count=1200):
    """Return a Polars frame. Each user prefers one variant, and one line in four is an unrelated product."""
    rng, rows = np.random.default_rng(0), []
    for basket in range(basket_count):
        user, pair = rng.integers(150), rng.integers(PRODUCT_COUNT // 2)
        for _ in range(rng.integers(2, 6)):
            product = 2 * pair + rng.integers(2) if rng.random() < 0.75 else rng.integers(PRODUCT_COUNT)
            variant = user % VARIANT_COUNT if rng.random() < 0.5 else rng.integers(VARIANT_COUNT)
            title, price = f"product{product} colour{variant}", 1 + product % 5 * 10
            rows.append((f"u{user}", f"p{product}-{variant}", f"b{basket}", 1.7e9 + 3600 * basket, title, price))
    return pl.DataFrame(rows, ["user_id", "item_id", "basket_id", "timestamp", "title", "price"], orient="row")
