"""Whatever is typed gives a fit or a NoisefitError."""

import numpy as np
import pandas as pd
import pytest

import noisefit as nf
from noisefit.formula.functions import FUNCTIONS
from noisefit.formula.syntax import tokens_of

SOUND = [
    "y ~ x + (x || g) + (1 | g:k)",
    "y ~ ns(x, 2, bounds=[-1, 1]) + (1 | g / k)",
    "y ~ . - day | factor(g) + k",
    "interval(y, y + w) ~ x * C(g, Sum('a'))",
    "log(w, 2) ~ fourier(day, 7 * pi, k=2) + weekday(day):pmax(x, 0, y)",
    "y ~ relevel(factor(k, levels=c(1:3)), ref='2') + poly(w, 2, raw=T) + offset(Q('x'))",
    "y ~ I(day >= '2020-02-01' & !(g %in% c('a', 'b'))) + I(k %% 2 == F) + C(month(day), Treatment(1))",
    "y ~ bs(x, knots=[0]) / g + (year(day) + hour(day) + scale(w))^2 - 1",
]
OPERANDS = [
    "x",
    "y",
    "w",
    "g",
    "k",
    "day",
    "pi",
    "T",
    "TRUE",
    "Sum",
    ".",
    "0",
    "1",
    "2",
    "0.5",
    "1e308",
    "'a'",
    "'2'",
    "'2020-01-31'",
    "[]",
]
OPERATORS = ["+", "-", "*", "/", ":", "^", "%", "%%", "%in%", "|", "||", "&", "==", "<"]
WORDS = [*FUNCTIONS, *OPERANDS, *OPERATORS, *["(", ")", ",", "!", "~", "c", "ref=", "levels="]]


def mutated(random):
    """Mostly a word gives way to one of its own kind, so that many formulas get past the parser."""
    words = [token.text for token in tokens_of(str(random.choice(SOUND)))]
    for _ in range(random.integers(1, 3)):
        place = random.integers(len(words))
        if random.random() < 0.3:
            words[place : place + random.integers(2)] = random.choice(WORDS, random.integers(2))
        for kind in FUNCTIONS, OPERANDS, OPERATORS:
            if set(words[place : place + 1]) & set(kind):
                words[place] = random.choice(kind)
    return " ".join(words)


@pytest.mark.parametrize("seed", range(4))
def test_mutated_formulas_fit_or_are_refused(seed):
    random, size = np.random.default_rng(seed), 90
    table = pd.DataFrame(
        {
            "x": random.normal(size=size).astype(np.float32),
            "y": random.normal(size=size),
            "w": random.uniform(1, 2, size),
            "g": random.choice(list("abcde"), size),
            "k": random.integers(1, 4, size),
            "day": pd.date_range("2020-01-01", periods=size),
        }
    )
    fitted = 0
    for _ in range(150):
        formula = mutated(random)
        try:
            fit = nf.fit(formula, table)
        except nf.NoisefitError:
            continue
        except Exception as error:
            raise AssertionError(formula) from error
        assert np.isfinite(fit.coef).all(), formula
        fitted += 1
    assert fitted >= 10
