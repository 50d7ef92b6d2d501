"""Plots draw the right numbers for every kind of fit, and reports hold up in a real browser."""

import pickle
import re
import shutil
import warnings
from pathlib import Path
from urllib.parse import unquote

import matplotlib
import numpy as np
import pytest
from scipy import stats

import noisefit as nf
from noisefit.checks.pictures import envelope
from noisefit.cli import main

ENGEL = str(Path(__file__).parents[2] / "examples" / "engel.csv")
MARKUP = "</title><script>document.title = 'ran'</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, g, z = rng.uniform(1, 10, 300), rng.choice(["a", "b", "c"], 300), rng.normal(size=300)
    y = 1 + 2 * x + 6 * (g == "b") + 2 * rng.standard_t(5, 300)
    return {"y": y, "x": x, "g": g, "z": z, "w": rng.uniform(0.5, 2, 300), "m": rng.integers(1, 9, 300)}


def panel(figure, title):
    (axes,) = [axes for axes in figure.axes if axes.get_title("left").startswith(title)]
    return axes


def dots(axes):
    clouds = [line.get_xydata() for line in axes.lines if line.get_linestyle() == "None"]
    return in_order(np.concatenate(clouds))


def in_order(pairs):
    return pairs[np.lexsort(pairs.T[::-1])]


def curves(axes):
    return [line.get_xydata() for line in axes.lines if line.get_linestyle() == "-"]


def band(collection):
    """x, and the lower and upper edges."""
    corners = collection.get_paths()[0].vertices
    x = np.unique(corners[:, 0])
    heights = [corners[corners[:, 0] == each, 1] for each in x]
    return x, np.array([[*map(min, heights)], [*map(max, heights)]])


def ends(table):
    return np.array([table["lower"], table["upper"]])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {}),
        ("y ~ bs(x, df=4)", {"noise": "skew_t(df=5, alpha=2)", "scale": "~ x"}),
        ("y ~ x + offset(x / 2)", {"weights": "w", "censor": (5, 22)}),
    ],
)
def test_one_predictor_gives_the_rows_with_the_fits_own_intervals(data, formula, options):
    fit = nf.fit(formula, data, **options)
    axes = panel(fit.plot(), "The data")
    y = np.clip(data["y"], *options.get("censor", (-np.inf, np.inf)))
    np.testing.assert_allclose(dots(axes), in_order(np.column_stack([data["x"], y])))
    for collection, kind in zip(axes.collections, ("prediction", "confidence"), strict=True):
        x, edges = band(collection)
        rows = {"x": x, "w": np.full(len(x), np.median(data["w"]))}
        np.testing.assert_allclose(edges, ends(fit.predict_interval(rows, kind=kind)))
    np.testing.assert_allclose(curves(axes)[0][:, 1], fit.predict(rows))


def test_each_level_gets_its_own_curve_or_box(data):
    for formula in "y ~ x * g", "y ~ g":
        fit = nf.fit(formula, data)
        drawn = curves(panel(fit.plot(), "The data"))
        for level, curve in zip("abc", drawn, strict=True):
            np.testing.assert_allclose(
                curve[:, 1], fit.predict({"x": curve[:, 0], "g": [level] * len(curve)})
            )


def test_several_predictors_give_observed_against_fitted(data):
    fit = nf.fit("y ~ x + z + g", data, noise="student_t", scale="~ x")
    axes = panel(fit.plot(), "The data")
    pairs = np.column_stack([fit.predict(data), data["y"]])
    np.testing.assert_allclose(dots(axes), in_order(pairs))
    lower, upper = ends(fit.predict_interval(data))
    np.testing.assert_allclose(axes.lines[-1].get_xydata(), pairs[(data["y"] < lower) | (data["y"] > upper)])


def test_the_residual_panels_match_least_squares_by_hand(data):
    figure = nf.fit("y ~ x + z", data).plot()
    X = np.column_stack([np.ones(300), data["x"], data["z"]])
    hat = X @ np.linalg.pinv(X)
    fitted, leverage = hat @ data["y"], np.diag(hat)
    residuals = data["y"] - fitted
    standard = residuals / np.sqrt(residuals @ residuals / 297 * (1 - leverage))
    expected = stats.norm.ppf(stats.beta.median(np.arange(1, 301), np.arange(300, 0, -1)))
    np.testing.assert_allclose(dots(panel(figure, "Q-Q")).T, [expected, np.sort(standard)], atol=1e-9)
    spread = panel(figure, "Spread").lines[0].get_xydata()
    np.testing.assert_allclose(spread.T, [fitted, np.abs(standard)])
    named = [text.get_text() for text in panel(figure, "Influence").get_legend().get_texts()]
    assert named == [f"row {at + 1}" for at in np.argsort(-(standard**2) * leverage / (1 - leverage))[:3]]
    inside = np.mean(
        np.abs(standard)
        < stats.norm.ppf(int(re.findall(r"\d+", panel(figure, "Cov").get_xlabel())[0]) / 200 + 0.5)
    )
    assert panel(figure, "Coverage").lines[0].get_xdata()[0] == pytest.approx(inside)


def test_the_noise_panels_match_scipy(data):
    figure = nf.fit("y ~ x + g", data, noise="student_t(df=5)").plot()
    z, density = curves(panel(figure, "Residuals against"))[0].T
    np.testing.assert_allclose(density, stats.t.pdf(z, 5))
    z, loss = curves(panel(figure, "The implied loss"))[0].T
    np.testing.assert_allclose(loss, stats.t.logpdf(0, 5) - stats.t.logpdf(z, 5), atol=1e-12)


@pytest.mark.parametrize("size", [4, 10, 100, 2000])
def test_the_envelope_holds_whole_samples_about_95_times_in_100(size):
    lower, upper = envelope(np.arange(1.0, size + 1), size)
    samples = np.sort(np.random.default_rng(size).normal(size=(3000, size)))
    assert 0.935 < ((samples > lower) & (samples < upper)).all(axis=1).mean() < 0.975


def test_a_million_rows_make_a_small_page_that_misses_no_row(tmp_path):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(1_000_000, 2))
    y = X @ [1.0, 2.0] + rng.logistic(size=len(X))
    X[765_432], y[765_432] = (6, 6), -40
    fit = nf.fit_arrays(X, y)
    fit.report(tmp_path / "large.html")
    assert (tmp_path / "large.html").stat().st_size < 1_000_000
    assert "row 765,433" in unquote((tmp_path / "large.html").read_text(encoding="utf-8"))
    heights, edges, _ = panel(fit.plot(), "Residuals against").patches[0].get_data()
    counts = np.histogram((y - fit.predict(X)) / fit.scale, edges)[0]
    np.testing.assert_allclose(heights, counts / len(y) / np.diff(edges), atol=2e-3)


def test_many_terms_with_long_names_make_a_small_page(tmp_path):
    rng = np.random.default_rng(3)
    levels = [f"{'&<' * 300}{at}" for at in range(400)]
    nf.fit("y ~ g", {"g": levels * 21, "y": rng.normal(size=8400)}).report(tmp_path / "wide.html")
    assert (tmp_path / "wide.html").stat().st_size < 1_000_000
    assert "300 more are in table" in (tmp_path / "wide.html").read_text(encoding="utf-8")


AWKWARD = {
    "intercept only": ("y ~ 1", {}, 9),
    "no coefficient": ("y ~ 0 + offset(x)", {}, 7),
    "aliased": ("y ~ log(x) + I(2 * log(x))", {"counts": "m"}, 9),
    "a factor of a number": ("y ~ x + C(m)", {"noise": "laplace"}, 9),
    "quantile": ("y ~ x", {"noise": "quantile(0.9)"}, 6),
    "no mean": ("y ~ x", {"noise": "student_t(df=0.8)"}, 9),
    "slant at its limit": ("I(x + abs(z)) ~ x", {"noise": "skew_normal"}, 9),
    "exact": ("I(2 * x) ~ x", {}, 3),
    "huge": ("I(y * 1e150) ~ I(x * 1e-150)", {}, 9),
    "tiny": ("I(y * 1e-150) ~ x + z", {"noise": stats.gumbel_r}, 9),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_every_kind_of_fit_is_drawn_without_a_warning(data, kind):
    formula, options, panels = AWKWARD[kind]
    fit = nf.fit(formula, data, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figure = fit.plot()
        figure.draw_without_rendering()
    assert len(figure.axes) == panels
    assert ("alpha" in fit.at_boundary) == (kind == "slant at its limit")
    axes = panel(figure, "The data")
    assert len(dots(axes)) >= 300
    bottom, top = axes.get_ylim()
    assert np.mean((bottom < dots(axes)[:, 1]) & (dots(axes)[:, 1] < top)) > 0.95
    assert all(np.isfinite(curve).all() for curve in curves(axes))


def test_a_loaded_fit_shows_what_it_can_and_all_with_the_data(data, tmp_path):
    fit = nf.fit("y ~ x", data, noise="logistic")
    fit.save(tmp_path / "fit.json")
    loaded = nf.load(tmp_path / "fit.json")
    assert len(loaded.plot().axes) == 3
    loaded.report(tmp_path / "bare.html")
    assert "has not been checked" in (tmp_path / "bare.html").read_text(encoding="utf-8")
    fit.report(tmp_path / "own.html")
    loaded.report(tmp_path / "again.html", data)
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "own.html").read_bytes()
    other = {"x": data["x"][:50] + 1, "y": data["y"][:50]}
    figure = loaded.plot(other)
    np.testing.assert_allclose(dots(panel(figure, "The data"))[:, 0], np.sort(other["x"]))
    assert "Influence" not in [axes.get_title("left") for axes in figure.axes]


def test_a_bad_path_is_named(data, tmp_path):
    fit = pickle.loads(pickle.dumps(nf.fit("y ~ x", data)))
    with pytest.raises(nf.NoisefitError, match="nowhere"):
        fit.report(tmp_path / "nowhere" / "fit.html")
    with pytest.raises(nf.NoisefitError, match="path to write"):
        fit.report(None)


def test_a_figure_shows_in_a_notebook_without_pyplot(data):
    figure = pickle.loads(pickle.dumps(nf.fit("y ~ x", data))).plot()
    assert figure.canvas.manager is None
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_callers_style_is_neither_used_nor_changed(data):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 31}):
        figure = nf.fit("`a $_$ b` ~ x", {"a $_$ b": data["y"], "x": data["x"]}).plot()
        figure.draw_without_rendering()
        assert matplotlib.rcParams["font.size"] == 31


@pytest.fixture(scope="module")
def comparison():
    return nf.compare("foodexp ~ income", ENGEL, noises=["gaussian", "student_t"])


def test_a_comparison_is_drawn_beside_least_squares(comparison):
    figure, plain = comparison.plot(), nf.fit("foodexp ~ income", ENGEL)
    lengths = [bar.get_width() for bar in panel(figure, "The ranking").patches]
    assert lengths[-1] == pytest.approx(plain.bic - comparison.best.bic)
    for axes, fit in zip(figure.axes[1:3], (plain, comparison.best), strict=True):
        x, edges = band(axes.collections[0])
        np.testing.assert_allclose(edges, ends(fit.predict_interval({"income": x})))
    moved = (comparison.best.coef["income"] - plain.coef["income"]) / plain.se["income"]
    assert np.isclose(dots(panel(figure, "How the"))[:, 0], moved).sum() == 1
    assert len(pickle.loads(pickle.dumps(comparison)).plot().axes) == 2


def test_a_comparison_of_outcomes_shows_calibration(data):
    figure = nf.compare("I(y > 14) ~ x + z", data).plot()
    assert panel(figure, "Winner: calibration").get_ylabel() == "observed share"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


def opened(browser, path):
    """The page, once it has shown that it fetches nothing, runs nothing and fits a phone."""
    assert path.stat().st_size < 1_000_000
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    for event in "console", "pageerror", "dialog":
        page.on(event, events.append)
    page.goto(path.as_uri())
    page.click("summary")
    assert page.locator("script, iframe, object, [onerror], a[href]").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
    for width in 1280, 320:
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (
            page.locator(".verdict").bounding_box()["y"] < page.locator("section").first.bounding_box()["y"]
        )
    assert events == [path.as_uri()]
    return page


def test_the_command_writes_a_report_with_its_verdict_first(browser, tmp_path, capsys):
    path = tmp_path / "engel.html"
    assert main(["fit", ENGEL, "foodexp ~ income", "--order", "income", "--report", str(path)]) == 0
    page, fit = opened(browser, path), nf.fit("foodexp ~ income", ENGEL)
    assert "fails on constant scale" in page.inner_text(".verdict.fail")
    assert page.locator("figure img").count() == 9
    text = page.inner_text("main")
    assert all(finding.message in text for finding in fit.check(order="income").values())
    assert page.locator("tbody tr").nth(1).inner_text().split()[:3] == ["income", "0.4852", "0.01437"]
    assert "rho(z) = z^2 / 2" in text


def numbers_off_a_phones_screen(page):
    page.set_viewport_size({"width": 360, "height": 700})
    cells = "[...document.querySelectorAll('section > .scroll td')]"
    return page.evaluate(f"{cells}.filter(cell => cell.getBoundingClientRect().right > 346).length")


def test_a_report_of_counts_lists_ratios_and_keeps_them_on_a_phone(browser, data, tmp_path):
    fit = nf.fit("m ~ x + g", data, noise="poisson")
    fit.report(tmp_path / "counts.html")
    page = opened(browser, tmp_path / "counts.html")
    term, *shown = (
        page.locator("section", has_text="Rate ratios").locator("tbody tr").first.inner_text().split()
    )
    table = fit.table(exp=True)
    assert term == "x"
    expected = [table[name][1] for name in ("estimate", "lower", "upper")]
    np.testing.assert_allclose(np.array(shown, float), expected, rtol=1e-3)
    assert numbers_off_a_phones_screen(page) == 0


def test_a_comparisons_report_names_the_winner(browser, comparison, tmp_path):
    comparison.report(tmp_path / "compare.html")
    page = opened(browser, tmp_path / "compare.html")
    assert f"Best: {comparison.best.noise} noise" in page.inner_text(".verdict")
    assert f"{comparison.best.bic:.1f}" in page.locator("tr.marked").first.inner_text()
    assert numbers_off_a_phones_screen(page) == 0


def test_users_text_stays_text(browser, data, tmp_path):
    price, levels = "价格 $a_$ \\$ {{ 7 * 7 }}", {"a": "_\x00\"'&amp;", "b": "]]></svg>", "c": "x" * 500}
    table = {price: data["y"], MARKUP: data["x"], "g": [levels[level] for level in data["g"]]}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nf.fit(f"`{price}` ~ `{MARKUP}` + g", table).report(tmp_path / "names.html")
    page = opened(browser, tmp_path / "names.html")
    assert page.title().endswith("noisefit")
    assert page.inner_text("h1") == f"`{price}` ~ `{MARKUP}` + g"
    assert "g[T._\\x00\"'&amp;]" in page.inner_text("table >> nth=0")
    labels = page.evaluate(
        """() => {
            const source = decodeURIComponent(document.images[0].src.replace(/^[^,]*,/, ""));
            const picture = new DOMParser().parseFromString(source, "image/svg+xml");
            return [...picture.querySelectorAll("text")].map(text => text.textContent);
        }"""
    )
    assert {price, "]]></svg>", "_\\x00\"'&amp;"} <= set(labels)
