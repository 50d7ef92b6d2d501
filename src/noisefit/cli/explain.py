"""`noisefit explain`."""

from __future__ import annotations

import click

from noisefit.api.explain import explain


@click.command("explain")
@click.argument("noise")
@click.option("--latex", is_flag=True, help="Print LaTeX in place of text.")
def command(noise: str, latex: bool) -> None:
    """Derive the loss that NOISE implies.

    NOISE is gaussian, laplace, 'quantile(0.9)', student_t, logistic, huber, skew_normal, skew_t, binomial,
    poisson, negative_binomial, gamma, lognormal, weibull, loglogistic, or a
    distribution of SciPy such as scipy.gumbel_r.

    \b
    noisefit explain "student_t(df=4)"
    """
    explanation = explain(noise)
    print(explanation.latex() if latex else explanation)
