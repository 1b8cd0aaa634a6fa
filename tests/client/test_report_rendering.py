import dataclasses
import json
import re

import numpy as np
import pytest

import kernelproof as kp
from kernelproof._report import Element, Finding
from kernelproof._report.text import element_cells

X = kp.Fill("normal", (2, 4, 200, 8), seed=0).array()
RELU = kp.Elementwise("relu")


def broken_rows():
    op = kp.Pool("max", 1)
    actual = X.copy()
    actual[:, 3, 100:] += 1
    return kp.verify(op, X, actual=actual)


REPORTS = {
    "pass": lambda: kp.verify(RELU, X, actual=np.maximum(X, 0)),
    "wrong": broken_rows,
    "imprecise": lambda: kp.verify(RELU, X, actual=np.maximum(X, 0).astype(np.float16)),
    "shape": lambda: kp.verify(RELU, X, actual=-X[0]),
    "nan": lambda: kp.verify(RELU, X, actual=X * np.nan),
    "scalar": lambda: kp.verify(RELU, np.float32(1), actual=np.float32(np.inf)),
    "empty": lambda: kp.verify(RELU, X[:0], actual=X[:0]),
    "integers": lambda: kp.verify(kp.TopK(1), np.array([2**62, 2**62 + 1]), actual=(np.array([2**62]), np.array([0]))),
    "node": lambda: kp.Client(device="cpu").check(RELU, X),
}


@pytest.mark.parametrize("name", REPORTS)
def test_every_report_renders(name):
    report = REPORTS[name]()
    assert str(report).startswith(f"{report.verdict.upper()}: {report.problem}")
    assert json.loads(report.to_json(), parse_constant=pytest.fail)["schema_version"] == 1
    for page in (report.to_html(), report._repr_html_()):
        assert f"<h1>{report.verdict}</h1>" in page
        assert not re.search(r"<script|src=|href=|url\(|@import|(height|width):nan", page)
        for finding in report.findings:
            assert finding.kind in page


def test_text_gives_verdict_cause_where_then_figures():
    lines = str(broken_rows()).splitlines()
    labels = [line[:10].strip() for line in lines[1:] if line[:10].strip() not in ("", "Also", "Note")]
    assert labels == ["Cause", "Where", "Worst", "Error"]
    [where] = [line for line in lines if "Where" in line]
    assert re.search(r"1,600 of 12,800 values \(12.5%\), all within \w+ 3 \(of 4\)$", where)
    assert "from 100 on" in lines[1]  # a long axis is left to the finding, which is exact


def test_an_imprecise_report_says_what_to_pass():
    assert 'allow=["narrow_output"]' in str(REPORTS["imprecise"]())


def test_assert_correct_raises_the_text():
    with pytest.raises(AssertionError) as failure:
        kp.assert_correct(RELU, X, actual=-X)
    assert str(failure.value) == str(kp.verify(RELU, X, actual=-X))


def test_two_reports_on_the_same_data_are_equal():
    assert broken_rows() == dataclasses.replace(broken_rows(), date="2000-01-01") != REPORTS["pass"]()


def test_close_values_are_told_apart():
    for actual, expected in ((1 + 2**-52, 1.0), (2**62 + 1, 2**62), (1e-300, 1.0000001e-300)):
        _, one, other, *_ = element_cells(Element((0,), actual, expected, 0.0))
        assert one != other


def test_the_page_has_its_charts_and_keeps_text_as_text():
    markup = '"><img src=x onerror=alert(1)>{{ 7 * 7 }}'
    report = dataclasses.replace(
        broken_rows(), problem=markup, kernel=markup, findings=(Finding(markup, "wrong", markup),)
    )
    page = report.to_html()
    assert "<img" not in page
    assert "&lt;img src=x onerror=alert(1)&gt;{{ 7 * 7 }}" in page
    for title in ("Where the errors lie", "Error by axis", "Error in ulps", "Worst elements"):
        assert title in page
