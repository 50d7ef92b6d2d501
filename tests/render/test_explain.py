"""Every equation that `explain` prints is read back from the text, evaluated, and held against the code."""

import math
import pickle
import re
from dataclasses import dataclass

import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser
from scipy import special, stats

import noisefit as nf
from noisefit.cli import main
from noisefit.model.families import FAMILIES
from noisefit.model.families.poisson import Poisson
from noisefit.model.links import Link
from noisefit.noise import NOISES, parse_noise
from noisefit.render.explanation import Math
from noisefit.render.latex import typeset

FUNCTIONS = {
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "cosh", "erf", "pi", "inf")},
    "Gamma": math.gamma,
    "choose": special.comb,
    "Phi": special.ndtr,
    "T": lambda t, d: special.stdtr(d, t),
}
STATED = [
    *("gaussian", "laplace", "logistic", "quantile(0.9)", "quantile(0.2)", "huber", "huber(k=0.5)"),
    *("student_t(df=4)", "student_t(df=0.7)", "student_t(df=inf)", "skew_normal(3)", "skew_normal(-0.4)"),
    *("skew_normal(inf)", "skew_normal(-inf)", "skew_t(2, 5)", "skew_t(-1, inf)", "skew_t(inf, 3)"),
]
Z = [-6.0, -2.0, -0.9, -0.1, 0.0, 0.3, 1.2, 2.5, 7.0]


@dataclass(frozen=True)
class Secant(nf.Noise):
    def log_density(self, z):
        return -np.logaddexp(z, -z) + math.log(2 / math.pi)


def equations(explanation):
    """The printed equations by their left sides; a side that stands more than once has several."""
    found = {}
    for line in re.sub(r"\n {10}", " ", str(explanation)).splitlines():
        if line.startswith(" " * 6) and " = " in line:
            left, *rights = line.strip().split(" = ")
            found.setdefault(left, []).extend(rights)
    return found


def value(expression, **names):
    return eval(expression.replace("^", "**"), FUNCTIONS | names)  # noqa: S307


def stated_noise(said, noise):
    """The names that the text defines: shapes, f, rho and c. Only a generic text leans on the code for f."""
    names = {name: float(said[name][0]) for name in noise.shape if "f(z)" in said}
    if "f(z)" in said:
        names["f"] = lambda z: value(said["f(z)"][0], z=z, **names)
    else:
        names["f"] = lambda z: math.exp(noise.log_density(np.array([z], dtype=float))[0])
    names["rho"] = lambda z: value(said["rho(z)"][0], z=z, **names)
    names["c"] = value(said["c"][0], **names)
    return names


def test_every_built_in_noise_is_among_the_stated():
    assert {parse_noise(text).name for text in STATED} == set(NOISES)


@pytest.mark.parametrize("given", [*STATED, "scipy.gumbel_r", "scipy.dweibull(c=2)", Secant()], ids=str)
def test_the_stated_loss_and_density_are_those_of_the_code(given):
    noise, said = parse_noise(given), equations(nf.explain(given))
    assert ("f(z)" in said) == (given in STATED)
    names = stated_noise(said, noise)
    points = [z for z in Z if z or "dweibull" not in noise.name]
    expected = noise.log_density(np.array(points))
    np.testing.assert_allclose([names["f"](z) for z in points], np.exp(expected), rtol=1e-11)
    np.testing.assert_allclose([names["rho"](z) + names["c"] for z in points], -expected, rtol=1e-11)


def test_the_table_holds_the_stated_loss():
    text = str(nf.explain("student_t"))
    said = equations(text)
    points = [float(z) for z in re.search(r"rho\(z\) at z =(.*)", text)[1].split()]
    rows = re.findall(r"student_t\(df=(\d+)\)(.*)", text)
    assert len(rows) == 3
    for df, cells in rows:
        expected = [value(said["rho(z)"][0], z=z, df=float(df)) for z in points]
        np.testing.assert_allclose([float(cell) for cell in cells.split()], expected, rtol=5e-3)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, o = rng.uniform(1, 3, 150), rng.normal(size=150)
    y = 1 - 2 * x + o + 0.4 * x * rng.standard_t(4, 150)
    return {
        "y": y,
        "x": x,
        "o": o,
        "w": rng.uniform(0.5, 2, 150),
        "m": rng.integers(1, 4, 150),
        "top": o / 2 - 2,
    }


SYMBOLS = (
    *("n", "s", "a", "b", "k", "k_s", "low_i", "high_i", "y_i", "t_i", "d_i", "eta_i", "mu_i", "w_i", "m_i"),
    *("s_i", "lower_i", "upper_i", "z_i"),
)


def rows_as_stated(said, data, names):
    """For each row, the names that the last step and the first ones define."""
    for values in zip(*data.values(), strict=True):
        row = dict(zip(data, map(float, values), strict=True)) | names | {"offset": float}
        for name in SYMBOLS:
            if name in said:
                row[name] = value(said[name][-1], **row)
        yield row


OPTIONS = [
    {},
    {"weights": "w"},
    {"counts": "m", "weights": "w"},
    {"scale": 2.0},
    {"scale": "~ x", "weights": "w"},
    {"censor": (-5, "top"), "counts": "m"},
    {"censor": (-5, None), "scale": "~ x"},
]


@pytest.mark.parametrize(
    ("noise", "options"),
    [(noise, options) for noise in ("gaussian", "student_t") for options in OPTIONS]
    + [(noise, options) for noise in ("laplace", "quantile(0.8)") for options in OPTIONS[:3]]
    + [("gaussian", {"scale": "power"}), ("huber", {"scale": "power"})]
    + [("logistic", {"scale": "relative", "weights": "w"})]
    + [(noise, {}) for noise in ("huber", "logistic", "skew_normal", "skew_t", stats.gumbel_l, Secant())],
    ids=lambda value: str(value).split(" object")[0],
)
def test_a_fits_stated_numbers_give_its_likelihood(data, noise, options):
    if options.get("scale") == "power":  # It needs means of one sign.
        data = data | {"y": data["y"] - 6}
    fit = nf.fit("y ~ x + offset(o)", data, noise=noise, **options)
    said = equations(fit.explain())
    names = stated_noise(said, fit.noise) | {"F": lambda z: fit.noise.cdf(np.array([z]))[0]}
    rows = list(rows_as_stated(said, data, names))

    def total(expression):
        inside = re.fullmatch(r"sum\((.*)\)", expression)[1]
        return sum(value(inside, **row) for row in rows)

    for row in rows:
        row["p_i"] = value(said["p_i"][0], **row)
    close = pytest.approx(fit.loglik, abs=5e-3)  # the numbers are printed to six digits
    assert all(total(expression) == close for expression in said["log(L)"])
    assert -float(said["-log(L)"][-1]) == close
    if "censor" in options:
        inner = next(row for row in rows if row["lower_i"] < row["y_i"] < row["upper_i"])
        assert value(said["-log(p_i)"][0], **inner) == pytest.approx(-math.log(inner["p_i"]))
    else:
        assert -total(said["-log(L)"][0]) == close
    if "D" in said:
        assert total(said["D"][0]) / fit.nobs == pytest.approx(fit.scale, rel=1e-4)
    if "RSS" in said:
        squares = total(said["RSS"][0])
        assert squares == pytest.approx(float(said["RSS"][1]), rel=1e-5)
        for variance, expression in zip((fit.scale**2, 0.1, 10), said["-log(L)"][1:4], strict=True):
            flat = re.sub(r"sum\(.*w_i\)\)", lambda found: str(total(found[0])), expression)
            stated = value(flat, RSS=squares, n=fit.nobs, s=fit.scale)
            assert -stated == pytest.approx(fit.loglik_at(fit.coef, math.sqrt(variance)), rel=1e-5)


@pytest.fixture(scope="module")
def responses(data):
    rng = np.random.default_rng(1)
    x, trials = data["x"], rng.integers(1, 9, 150)
    time = np.exp(0.5 * x) * rng.weibull(2, 150)
    return data | {
        "time": time,
        "seen": rng.integers(0, 4, 150).clip(max=1),
        "early": time * rng.choice([0.7, 1.0], 150),
        "visits": rng.poisson(2 * time),
        "tries": trials,
        "hits": rng.binomial(trials, special.expit(x - 2)),
        "yes": rng.binomial(1, special.expit(x - 2)),
    }


POSITIVE_OPTIONS = [
    ("time", {}),
    ("time", {"weights": "w", "counts": "m"}),
    ("time", {"event": "seen == 1", "scale": "~ x"}),
    ("time", {"censor": (1, 4)}),
    ("interval(early, time)", {}),
]
RESPONSES = [
    ("binomial", "yes", {"counts": "m"}),
    ("binomial", "hits", {"trials": "tries"}),
    ("binomial(link=probit)", "yes", {}),
    ("poisson", "visits", {}),
    ("negative_binomial", "visits", {"counts": "m"}),
    ("negative_binomial(theta=inf)", "visits", {}),
    *(
        (noise, *options)
        for noise in ("gamma", "lognormal", "weibull", "loglogistic")
        for options in POSITIVE_OPTIONS
    ),
]
DISTRIBUTION_FUNCTIONS = {
    "gamma": lambda y, mu, s: stats.gamma.cdf(y, s**-2, scale=mu * s**2),
    "lognormal": stats.norm.cdf,
    "weibull": stats.gumbel_l.cdf,
    "loglogistic": stats.logistic.cdf,
}


def stated_functions(text, said):
    """Each function that the text defines, such as f(y, mu, s), with the constants that they use."""
    names = {name: value(said[name][0]) for name in ("theta", "c") if name in said}
    shorthand = re.search(r"^ +(k) = (.*?) is the", text, re.M)

    def function(parameters, body):
        def call(*arguments):
            bound = names | dict(zip(parameters, arguments, strict=True))
            if shorthand:
                bound[shorthand[1]] = value(shorthand[2], **bound)
            return value(body, **bound)

        return call

    for left, rights in said.items():
        if match := re.fullmatch(r"(f|rho|c)\((.*)\)", left):
            names[match[1]] = function(match[2].split(", "), rights[0])
    return names


def summed(expression, rows):
    inside = re.fullmatch(r"sum\((.*)\)", expression)[1]
    return sum(value(inside, **row) for row in rows)


def test_every_family_is_among_the_responses():
    assert {noise.split("(")[0] for noise, _, _ in RESPONSES} == set(FAMILIES)


@pytest.mark.parametrize(("noise", "response", "options"), RESPONSES, ids=str)
def test_a_familys_stated_numbers_give_its_likelihood(responses, noise, response, options):
    fit = nf.fit(f"{response} ~ x + offset(o / 10)", responses, noise=noise, **options)
    text = str(fit.explain())
    said = equations(text)
    names = stated_functions(text, said) | {"F": DISTRIBUTION_FUNCTIONS.get(noise)}
    rows = list(rows_as_stated(said, responses, names))
    for row in rows:
        row["p_i"] = value(said["p_i"][0], **row)
    close = pytest.approx(fit.loglik, abs=6e-3)
    assert all(summed(expression, rows) == close for expression in said["log(L)"])
    assert -float(said["-log(L)"][-1]) == close
    if "-log(p_i)" in said:
        exact = next(
            row for row in rows if row["seen"] and row["early"] == row["time"] and 1 < row["time"] < 4
        )
        assert value(said["-log(p_i)"][0], **exact) == pytest.approx(-math.log(exact["p_i"]))
    else:
        assert -summed(said["-log(L)"][0], rows) == close
    if "RSS" in said:
        flat = re.sub(r"sum\([^()]*\(\w+\)\)", lambda found: str(summed(found[0], rows)), said["-log(L)"][1])
        assert -value(flat, RSS=summed(said["RSS"][0], rows), n=fit.nobs, s=fit.scale) == close


@pytest.mark.parametrize(
    ("noise", "log_prob"),
    [
        ("binomial", stats.bernoulli.logpmf),
        ("poisson", stats.poisson.logpmf),
        ("negative_binomial", lambda y, mu: stats.nbinom.logpmf(y, 2, 2 / (2 + mu))),
        ("gamma", lambda y, mu: stats.gamma.logpdf(y, 4, scale=mu / 4)),
    ],
)
def test_the_table_of_costs_is_scipys(noise, log_prob):
    text, locations = str(nf.explain(noise)), np.arange(-3.0, 4.0)
    means = special.expit(locations) if noise == "binomial" else np.exp(locations)
    np.testing.assert_allclose(np.array(re.search("at mu =(.*)", text)[1].split(), float), means, rtol=5e-3)
    rows = re.findall(r"^ +y = (\S+) +(.*)", text, re.M)
    assert len(rows) >= 2
    for y, cells in rows:
        np.testing.assert_allclose(np.array(cells.split(), float), -log_prob(float(y), means), rtol=5e-3)


def test_a_new_family_with_a_new_link_is_explained():
    class Strange(Poisson):
        label, link, meaning = "strange", Link("exotic", np.exp, np.exp), "something else"

        def formulas(self):
            return None

    text = str(nf.explain(Strange()))
    assert "g is the inverse of the exotic link" in text
    assert "rho(y, mu) = -log(f(y, mu))" in text


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(2)
    g, t, x = np.repeat(np.arange(8), 10), np.tile(np.arange(10), 8), rng.normal(size=80)
    y = 1 + x + rng.normal(size=8)[g] + x * rng.normal(size=8)[g] + rng.normal(size=80)
    return {"y": y, "x": x, "g": g, "t": t, "w": rng.uniform(0.5, 2, 80)}


SERIES = {"correlation": "ar(2)", "order": "t", "group": "g"}
DEPENDENT = [
    ("y ~ x", SERIES),
    ("y ~ x", SERIES | {"weights": "w"}),
    ("y ~ x + (x | g)", {}),
    ("y ~ x + (x | g)", {"weights": "w"}),
]


def stated_covariance(said, panel, numbers):
    """The matrix V, cell by cell as the text gives it."""
    if "e[t]" in said:
        # The response of the stated recursion to a single draw gives the covariance at each lag.
        e, z = np.zeros(300), np.eye(300)[10]
        for t in range(10, 300):
            e[t] = value(said["e[t]"][0], e=e, z=z, t=t, **numbers)
        by_lag = [e[lag:] @ e[: 300 - lag] for lag in range(10)]
        names = {"e": range(10), "cov": lambda first, second: by_lag[abs(first - second)]}
    else:
        sds = np.array([numbers["sd(Intercept|g)"], numbers["sd(x|g)"]])
        cor = numbers["cor(Intercept,x|g)"]
        names = {"G": np.outer(sds, sds) * [[1, cor], [cor, 1]], "s": numbers["s"]}
    cell = compile(said["V[i, j]"][0].replace("^", "**").replace("'G *", " @ G @"), "V", "eval")
    V = np.zeros((80, 80))
    for i, j in zip(*np.nonzero(panel["g"][:, None] == panel["g"]), strict=True):
        own = {f"{name}_{index}": panel[name][row] for name in "tw" for index, row in (("i", i), ("j", j))}
        own |= {"i": i, "j": j, "u_i": np.array([1, panel["x"][i]]), "u_j": np.array([1, panel["x"][j]])}
        V[i, j] = eval(cell, FUNCTIONS | names | own)  # noqa: S307
    return V


def stated_objectives(said, panel, numbers):
    """-log(L) and the restricted R by the text's own formulas, with its products as those of matrices."""
    names = {"V": stated_covariance(said, panel, numbers), "X": np.column_stack([np.ones(80), panel["x"]])}
    names |= {"inv": np.linalg.inv, "det": np.linalg.det, "n": numbers["n"]}
    names["r"] = value(said["r"][0], y=panel["y"], mu=value(said["mu_i"][-1], **panel))
    for name in "L", "Q", "R":
        if name in said:
            names[name] = value(said[name][0].replace("'V^-1 *", ".T @ inv(V) @"), **names)
    assert value(said["-log(L)"][0], **names) == pytest.approx(-math.log(names["L"]))
    return -math.log(names["L"]), names.get("R")


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize(("formula", "options"), DEPENDENT, ids=str)
def test_a_dependent_fit_minimises_the_stated_objective(panel, formula, options, reml):
    fit = nf.fit(formula, panel, reml=reml, **options)
    said = equations(fit.explain())
    numbers = {name: float(said[name][0]) for name in (*fit.dependence, "s", "n")}
    plain, restricted = stated_objectives(said, panel, numbers)
    assert float(said["-log(L)"][-1]) == pytest.approx(-fit.loglik, abs=5e-3)
    if not reml:
        assert plain == pytest.approx(-fit.loglik, abs=1e-4)
        return
    for name in *fit.dependence, "s":
        for step in -0.01, 0.01:
            assert stated_objectives(said, panel, numbers | {name: numbers[name] + step})[1] > restricted


def test_absorbing_as_stated_gives_the_residual_sum_of_squares(panel):
    fit = nf.fit("y ~ x | g", panel, weights="w")
    said, g, w = equations(fit.explain()), panel["g"], panel["w"]

    def less_level_means(column):
        return column - (np.bincount(g, w * column) / np.bincount(g, w))[g]

    v = value(said["v"][0], M=less_level_means, y=panel["y"], X=panel["x"], coef=fit.coef["x"])
    effects = np.asarray(fit.group_effects("g")["estimate"])
    names = {"v": v, "effect": lambda level: effects[int(level)]}
    rows = list(rows_as_stated(said, panel, names))
    *sums, number = said["RSS"]
    assert len(sums) == 2
    for expression in sums:
        total = summed(expression, [row | {"i": i} for i, row in enumerate(rows)])
        assert total == pytest.approx(float(number), rel=1e-5)


def test_a_notebook_gets_real_tables():
    lines = nf.explain("laplace")._repr_markdown_().splitlines()
    table = [line for line in lines if line.startswith("|")]
    assert table[1] == "| :-- |" + " --: |" * 7
    assert table[2].startswith("| laplace | 10.0 | 3.00 |")


def test_the_parts_of_the_minimum_are_what_they_are_said_to_be(data):
    fit = nf.fit("y ~ x", data, noise="student_t(df=3)")
    parts = equations(fit.explain())["-log(L)"][-2].replace(" - ", " + -").split(" + ")
    z = (data["y"] - fit.predict(data)) / fit.scale
    expected = [2 * np.log1p(z * z / 3).sum(), 150 * math.log(fit.scale), -150 * stats.t.logpdf(0, 3)]
    np.testing.assert_allclose([float(part) for part in parts], expected, atol=6e-3)


@pytest.mark.parametrize("options", OPTIONS[:4], ids=str)
def test_the_coefficients_are_the_same_at_variance_a_tenth_and_ten(data, options):
    fit = nf.fit("y ~ x", data, **options)
    table = re.findall(r"^ +(\S+) +(\S+ \* RSS [-+] \S+) +(\S+) +the same$", str(fit.explain()), re.M)
    assert [row[0] for row in table[:2]] == ["0.1", "10"]
    for variance, line, least in table:
        known = nf.fit("y ~ x", data, **(options | {"scale": math.sqrt(float(variance))}))
        np.testing.assert_allclose(known.coef, fit.coef, rtol=1e-12)
        assert float(least) == pytest.approx(-known.loglik, rel=1e-5)
        assert value(line, RSS=fit.sigma**2 * fit.df_resid) == pytest.approx(-known.loglik, abs=0.02)


def test_a_subclass_does_not_inherit_formulas_for_a_density_that_it_changed():
    class Wide(nf.Logistic):
        def log_density(self, z):
            return super().log_density(z / 2) - math.log(2)

    assert "cosh" in str(nf.explain(nf.Logistic))
    assert "cosh" not in str(nf.explain(Wide))


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("a - (b - c)", r"a - \left(b - c\right)"),
        ("-z^2 / 2", r"-\frac{{z}^{2}}{2}"),
        ("(a + b) * 2", r"\left(a + b\right) \cdot 2"),
        ("(a / b)^-c", r"{\left(\frac{a}{b}\right)}^{-c}"),
        ("a * -b", r"a\,\left(-b\right)"),
        ("(1e-07)^2", r"{\left(1 \cdot 10^{-7}\right)}^{2}"),
        ("mu_i = x_i'coef", r"\mu_{i} = {x_{i}}^\top \beta"),
        ("sum(a + b)", r"\sum_i \left(a + b\right)"),
        ("a if z <= 0 else b", r"\begin{cases} a & \text{if } z \le 0 \\ b & \text{otherwise} \end{cases}"),
        ("e[t - 1] + V[i, j]", r"e_{t - 1} + V_{i, j}"),
        ("r'V^-1 * r", r"{r}^\top {V}^{-1}\,r"),
        ("choose(t, y)", r"\binom{t}{y}"),
        ("not mathematics at all", None),
        ("__import__('os').getcwd()", None),
    ],
)
def test_typesetting_keeps_the_meaning(text, latex):
    assert typeset(text) == latex


def test_every_equation_is_typeset_for_notebooks(data, responses, panel):
    fits = [nf.fit("y ~ x", data, **options) for options in OPTIONS]
    fits += [nf.fit(formula, panel, **options) for formula, options in DEPENDENT]
    fits += [nf.fit("y ~ x | g", panel, weights="w"), nf.fit("y ~ x", panel, correlation="ar(6)")]
    fits += [nf.fit(f"{y} ~ x", responses, noise=noise, **options) for noise, y, options in RESPONSES]
    explanations = [*map(nf.explain, [*STATED, *FAMILIES]), *(fit.explain() for fit in fits)]
    seen = set()
    for explanation in explanations:
        maths = [item for step in explanation.steps for item in step.items if isinstance(item, Math)]
        for shown in explanation._repr_markdown_(), explanation._repr_latex_():
            assert len(re.findall(r"\$\$(.*)\$\$", shown)) == len(maths)
        seen.update(typeset(item.text) for item in maths)
    for latex in seen:
        if "cases" not in latex:  # matplotlib's parser has no environments
            MathTextParser("path").parse(f"${latex}$")


def test_names_stay_text(data):
    name = "$a$ <b>\x1b[31m\\input{x} 价格"
    explanation = nf.fit(f"y ~ `{name}`", {"y": data["y"], name: data["x"]}).explain()
    assert "价格" in str(explanation)
    assert "\x1b" not in str(explanation)
    outside_code = re.sub(r"```text\n.*?\n```", "", explanation._repr_markdown_(), flags=re.S)
    assert "价格" not in outside_code
    assert r"\$a\$" in explanation.latex()
    assert r"\input" not in explanation.latex()


def test_awkward_fits_are_explained(data, tmp_path):
    assert "passes through every row" in str(nf.fit("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 6]}).explain())
    for unit in 1e-170, 1e170:
        text = str(nf.fit("y ~ x", {"x": data["x"], "y": data["y"] * unit}).explain())
        assert not re.search(r"\b(inf|nan)\b", text, re.I)
    wide = nf.fit_arrays(np.random.default_rng(1).normal(size=(150, 40)), data["y"])
    assert "(29 more terms)" in str(wide.explain())
    fit = nf.fit("y ~ x", data, noise="student_t", scale="~ x")
    fit.save(tmp_path / "fit.json")
    for copy in nf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit)):
        assert str(copy.explain()) == str(fit.explain())


def test_the_command(capsys):
    assert main(["explain", "huber(k=2)"]) == 0
    assert capsys.readouterr().out == f"{nf.explain(nf.Huber(2))}\n"
    assert main(["explain", "laplace", "--latex"]) == 0
    assert r"\left|z\right|" in capsys.readouterr().out
    assert main(["explain", "poisson"]) == 0
    assert "rho(y, mu) = mu - y * log(mu)" in capsys.readouterr().out
    assert main(["explain", "gausian"]) == 2
    assert "gaussian" in capsys.readouterr().err
