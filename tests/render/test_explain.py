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
from noisefit.noise import NOISES, parse_noise
from noisefit.render.explanation import Math
from noisefit.render.latex import typeset

FUNCTIONS = {
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "cosh", "erf", "pi", "inf")},
    "Gamma": math.gamma,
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


def rows_as_stated(said, data, names):
    """For each row, the names that the last step and the first ones define."""
    for values in zip(*data.values(), strict=True):
        row = dict(zip(data, map(float, values), strict=True)) | names | {"offset": float}
        for name in "n", "s", "y_i", "mu_i", "w_i", "m_i", "s_i", "lower_i", "upper_i", "z_i":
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
    + [(noise, {}) for noise in ("huber", "logistic", "skew_normal", "skew_t", stats.gumbel_l, Secant())],
    ids=lambda value: str(value).split(" object")[0],
)
def test_a_fits_stated_numbers_give_its_likelihood(data, noise, options):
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
        ("not mathematics at all", None),
        ("__import__('os').getcwd()", None),
    ],
)
def test_typesetting_keeps_the_meaning(text, latex):
    assert typeset(text) == latex


def test_every_equation_is_typeset_for_notebooks(data):
    fits = [nf.fit("y ~ x", data, **options) for options in OPTIONS]
    explanations = [*map(nf.explain, STATED), *(fit.explain() for fit in fits)]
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
    assert main(["explain", "gausian"]) == 2
    assert "gaussian" in capsys.readouterr().err
