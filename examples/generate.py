"""Writes the made-up data of docs/examples.md beside this file. The true effects stand in the code."""

from pathlib import Path

import numpy as np
import polars as pl

random = np.random.default_rng(0)


def write(name, **columns):
    pl.DataFrame(columns).write_csv(Path(__file__).with_name(f"{name}.csv"), float_precision=3)


def field_trial():
    block, variety, water = np.indices((4, 3, 2)).reshape(3, -1)
    mean = 5 + 0.4 * block + np.array([0, 0.3, 1.2])[variety] + water * np.array([1.5, 1.4, 0.2])[variety]
    write(
        "field_trial",
        block=np.array(["I", "II", "III", "IV"])[block],
        variety=np.array(["Alba", "Bruna", "Cora"])[variety],
        water=np.array(["dry", "irrigated"])[water],
        harvest=mean + random.normal(0, 0.3, len(mean)),
    )


def firms():
    firm, year = np.indices((40, 6)).reshape(2, -1)
    size = random.normal(size=40)[firm]
    capital, labour = 0.7 * size + random.normal(0, 0.4, (2, len(firm)))
    output = 0.3 * capital + 0.6 * labour + 0.5 * size + 0.03 * year + random.normal(0, 0.15, len(firm))
    amounts = {"capital": capital, "labour": labour, "output": output}
    write("firms", firm=firm + 1, year=2015 + year, **{name: 50 * np.exp(x) for name, x in amounts.items()})


def claims():
    age, region, years = random.integers(20, 75, 300), random.integers(3, size=300), random.uniform(1, 9, 300)
    rate = np.exp(-0.3 - 0.02 * age + np.array([0.5, 0, 0.2])[region]) * random.gamma(3, 1 / 3, 300)
    regions = np.array(["city", "country", "suburb"])[region]
    write("claims", age=age, region=regions, years=years, claims=random.poisson(rate * years))
    write("new_policies", age=[30, 95, None, 50], region=["city", "suburb", "city", "island"], years=[1] * 4)


def bearings():
    load, coated = random.uniform(2, 6, 80), np.arange(80) % 2
    life = np.exp(8.5 - 1.2 * np.log(load) + 0.4 * coated) * random.weibull(2, 80)
    write(
        "bearings",
        load=load,
        finish=np.array(["bare", "coated"])[coated],
        hours=np.minimum(life, 1500).round().astype(int),
        failed=(life < 1500).astype(int),
    )


def growth():
    animal, week = np.indices((20, 5)).reshape(2, -1)
    start, gain = random.normal(0, [[6], [1.2]], (2, 20))[:, animal]
    weight = 60 + start + (8 + 2 * (animal % 2) + gain) * week + random.normal(0, 2, len(week))
    write("growth", animal=animal + 1, diet=np.array(["plain", "rich"])[animal % 2], week=week, weight=weight)


def sales():
    month, noise = np.arange(72), random.normal(0, 4, 72)
    for at in month[1:]:
        noise[at] += 0.6 * noise[at - 1]
    days = (np.datetime64("2019-01") + month).astype("datetime64[D]")
    write("sales", day=days, sales=200 + 0.8 * month + 15 * np.sin(np.pi * month / 6) + noise)


def standards():
    amount = np.repeat([0.5, 1, 2, 5, 10, 20, 50], 3)
    signal = 0.2 + 1.9 * amount
    write("standards", amount=amount, signal=signal + random.normal(0, np.hypot(0.05, 0.03 * signal)))


if __name__ == "__main__":
    for make in field_trial, firms, claims, bearings, growth, sales, standards:
        make()
