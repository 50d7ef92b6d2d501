"""The command line."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import noisefit as nf
from noisefit.cli import main
from noisefit.render.spelling import command_spelling

ENGEL = str(Path(__file__).parents[2] / "examples" / "engel.csv")
FORMULA = "foodexp ~ income"
PROGRAM = [sys.executable, "-m", "noisefit"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        return main(list(arguments)), *capsys.readouterr()

    return call


def test_fit_prints_the_summary_and_the_verdict(run):
    status, out, err = run("fit", ENGEL, FORMULA)
    fit = nf.fit(FORMULA, ENGEL)
    with command_spelling():
        assert (status, out, err) == (0, f"{fit}\n\n{fit.check()}\n", "")
    assert run("fit", ENGEL, FORMULA, "--no-check")[1] == f"{fit}\n"


def test_json_is_strict_and_has_the_attribute_names(run):
    options = [
        "--noise",
        "student_t(inf)",
        "--scale",
        "~ log(income)",
        "--censor-below",
        "300",
        "--cov",
        "HC1",
    ]
    content = json.loads(run("fit", ENGEL, FORMULA, "--json", *options)[1], parse_constant=pytest.fail)
    fit = nf.fit(FORMULA, ENGEL, noise="student_t(inf)", scale="~ log(income)", censor=(300, None), cov="HC1")
    for name in "coef", "se", "p_value", "scale_coef", "loglik", "nobs", "r2":
        assert content[name] == getattr(fit, name)
    assert (content["noise"], content["shape"]) == ("student_t", {"df": "inf"})


def test_predict_keeps_the_input_and_adds_three_columns(run):
    Path("new.csv").write_text("id,income\n007,500\n=cmd(),\nc,2000\n")
    run("fit", ENGEL, FORMULA, "--save", "model.json")
    status, out, _ = run("predict", "model.json", "new.csv", "--level", "0.9")
    table = pd.read_csv(io.StringIO(out), dtype={"id": str})
    assert (status, list(table), list(table.id)) == (
        0,
        ["id", "income", "estimate", "lower", "upper"],
        ["007", "'=cmd()", "c"],
    )
    expected = nf.fit(FORMULA, ENGEL).predict_interval(table, 0.9)
    np.testing.assert_allclose(
        table[["estimate", "lower", "upper"]], expected[["estimate", "lower", "upper"]]
    )
    assert run("predict", "model.json", "new.csv", "--level", "0.9", "-o", "out.csv")[:2] == (0, "")
    assert Path("out.csv").read_text() == out
    status, out, err = run("predict", "model.json", "out.csv")
    assert "estimate_predicted" in out and "estimate_predicted" in err


def test_a_failed_prediction_leaves_the_output_as_it_was(run):
    Path("new.csv").write_text("income\n500\nmuch\n")
    Path("out.csv").write_text("old")
    run("fit", ENGEL, FORMULA, "--save", "model.json")
    status, _, err = run("predict", "model.json", "new.csv", "-o", "out.csv")
    assert (status, Path("out.csv").read_text()) == (2, "old")
    assert "'much' in row 2" in err
    assert run("predict", "model.json", "new.csv", "-o", "new.csv")[0] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", ENGEL, "foodexp ~ incme"], "Did you mean 'income'"),
        (["fit", "absent.csv", FORMULA], "No file matches"),
        (["fit", ENGEL, FORMULA, "--noise", "cauchy"], "Choose from"),
        (["fit", ENGEL, FORMULA, "--scale", "big"], "scale must be"),
        (["fit", ENGEL, FORMULA, "--save", "absent/model.json"], "Cannot write"),
        (["fit", ENGEL, FORMULA, "--nois", "laplace"], "--noise"),
        (["fit", ENGEL], "FORMULA"),
        (["predict", ENGEL, ENGEL], "not a noisefit model"),
        (["fti"], "Did you mean 'fit'"),
    ],
)
def test_a_mistake_exits_with_2(run, arguments, cause):
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert cause in err


def test_standard_input_and_a_light_start():
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "fit", "-", FORMULA]
    done = subprocess.run(command, input=Path(ENGEL).read_text(), capture_output=True, text=True, check=True)
    assert "0.4852" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"numba", "pandas", "polars", "matplotlib", "scipy.stats", "scipy.optimize"}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_closed_pipe_or_a_full_disk_is_a_clear_error():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe, open("/dev/full", "wb") as full:
        for output in pipe, full:
            done = subprocess.run(
                [*PROGRAM, "fit", ENGEL, FORMULA], stdout=output, stderr=subprocess.PIPE, text=True
            )
            assert done.returncode == 2
            assert "could not be written" in done.stderr and "Traceback" not in done.stderr
