"""The order of a series, and its steps on the calendar."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import noisefit as nf
from noisefit.design import series

SIZE = 60
Y = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=SIZE))
KEPT = np.delete(np.arange(SIZE - 6), [5, 20, 21, 22, 40])

TIMES = {
    "1 month": [
        pd.date_range("2019-11-01", periods=SIZE, freq=step, tz=zone)
        for step, zone in [
            ("MS", None),
            ("ME", None),
            ("BME", None),
            ("WOM-1FRI", None),
            ("MS", "Europe/Berlin"),
        ]
    ],
    "3 months": [pd.date_range("1950-01-01", periods=SIZE, freq=step) for step in ("QS", "QE")],
    "1 year": [pd.date_range("1890-01-01", periods=SIZE, freq="YS")],
    "4 weeks": [pd.date_range("2020-01-01", periods=SIZE, freq="28D")],
    "30 days": [pd.date_range("2020-01-01", periods=SIZE, freq="30D")],
    "1 day": [pd.date_range("2020-03-01", periods=SIZE, tz=zone) for zone in (None, "Europe/London")],
    "1 weekday": [
        pd.bdate_range("2020-03-02", periods=SIZE, tz=zone) for zone in (None, "Europe/London", "Asia/Tokyo")
    ],
    "15 minutes": [pd.date_range("2020-03-01", periods=SIZE, freq="15min")],
    "0.1 seconds": [pd.date_range("2020-03-01", periods=SIZE, freq="100ms")],
    "0.083": [np.round(1990 + np.arange(SIZE) / 12, 3), (1990 + np.arange(SIZE) / 12).astype(np.float32)],
}


def fit(times, **options):
    frame = pd.DataFrame({"t": times, "y": Y}).iloc[KEPT]
    return nf.fit("y ~ 1", frame.sample(frac=1, random_state=0), correlation="ar(1)", order="t", **options)


@pytest.mark.parametrize(("step", "times"), [(step, times) for step in TIMES for times in TIMES[step]])
def test_a_regular_calendar_is_a_count_of_steps(step, times):
    counted, dated = fit(np.arange(SIZE)), fit(times)
    assert dated.loglik == pytest.approx(counted.loglik, abs=1e-9)
    assert f"steps of {step}" in str(dated)
    ahead = dated.predict(pd.DataFrame({"t": times[-6:]}))
    np.testing.assert_allclose(ahead, counted.predict({"t": np.arange(SIZE)[-6:]}))


def test_a_forecast_for_a_weekend_is_refused():
    with pytest.raises(nf.DataError, match="2020-06-06"):
        fit(TIMES["1 weekday"][0]).predict(pd.DataFrame({"t": pd.to_datetime(["2020-06-06"])}))


def test_dates_written_as_numbers_are_refused():
    months = TIMES["1 month"][0]
    with pytest.raises(nf.DataError, match="dates written as numbers"):
        fit(months.year * 100 + months.month)


def test_without_an_order_each_group_keeps_its_own():
    frame = pd.DataFrame({"y": Y, "g": np.arange(SIZE) % 3, "t": np.arange(SIZE) // 3})
    want = nf.fit("y ~ 1", frame, correlation="ar(1)", order="t", group="g").loglik
    assert nf.fit("y ~ 1", frame, correlation="ar(1)", group="g").loglik == pytest.approx(want)
    frame.loc[7, "y"] = np.nan
    with pytest.raises(nf.DataError, match="order="):
        nf.fit("y ~ 1", frame, correlation="ar(1)", group="g")


@pytest.mark.parametrize("options", [{"cov": "hac(6)"}, {"correlation": "ar(1)"}], ids=str)
def test_dates_in_the_model_must_not_contradict_the_rows(options):
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=SIZE), "y": Y})
    want = nf.fit("y ~ day", frame, **options).se["day"]
    assert nf.fit("y ~ day", frame[::-1], **options).se["day"] == pytest.approx(want)
    with pytest.raises(nf.DataError, match="order='day'"):
        nf.fit("y ~ day", frame.sample(frac=1, random_state=0), **options)
    assert nf.fit("y ~ day", pd.concat([frame, frame]), **options).nobs == 2 * SIZE


def test_a_large_file_out_of_order_is_refused(monkeypatch):
    frame = pd.DataFrame({"y": Y, "t": np.arange(SIZE)})
    monkeypatch.setattr(series, "MAX_SORTED_CELLS", 100)
    monkeypatch.setattr("noisefit.sources.stream.HELD_BYTES", 0)

    def stream(rows):
        return nf.fit(
            "y ~ 1", (rows[at : at + 7] for at in range(0, SIZE, 7)), correlation="ar(1)", order="t"
        )

    assert stream(frame).nobs == SIZE
    with pytest.raises(nf.DataError, match="not sorted by 't'"):
        stream(frame[::-1])
