import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelproof as kp
from kernelproof._expression import ARITY, ELEMENTWISE_NAMES, Apply, Input, Number, parse, to_text


def tree(text, count=None):
    return parse("expression", text, ELEMENTWISE_NAMES, count)


def test_operators_follow_python():
    a, b = Input(0), Input(1)
    assert tree("-a ** 2 + b") == Apply("add", (Apply("neg", (Apply("pow", (a, Number(2.0))),)), b))


@pytest.mark.parametrize(
    ("bare", "count", "full"),
    [("relu", 1, "relu(a)"), ("add", 2, "a + b"), ("elu", 1, "elu(a, 1)"), ("leaky_relu", 2, "leaky_relu(a, b)")],
)
def test_a_bare_name_applies_to_the_inputs(bare, count, full):
    assert tree(bare, count) == tree(full)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rleu(a)", "unknown function 'rleu'"),
        ("a +", "expected an expression like"),
        ("x + 1", "expected an input among a, b"),
        ("a + c", "never uses b"),
        ("2 + 2", "never uses a"),
        ("clip(a, 0)", r"expected 3 argument\(s\) to clip"),
        ("softmax(a)", r"use the op kp.Softmax\(\), or give kp.verify a PyTorch function"),
        ("a / sum(a, axis=1)", r"use the op kp.Reduce\('sum'\)"),
        ("0 < a < 1", "one comparison at a time"),
        ("(a > 0) & (a < 1)", r"write min\(a > 0, a < 1\)"),
        ("a.real", "expected only inputs"),
        ("a + 'b'", "expected a number"),
        ("neg(" * 150 + "a" + ")" * 150, "levels of nesting"),
        ("a + 1" + "0" * 400, "range of float64"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_text_is_explained(text, message):
    with pytest.raises(kp.InvalidArgument, match=f"expression: .*{message}"):
        kp.Elementwise(text)


def applications(children):
    calls = st.tuples(st.sampled_from(sorted(ARITY)), st.tuples(children, children, children))
    return calls.map(lambda call: Apply(call[0], call[1][: ARITY[call[0]]]))


@given(st.recursive(st.just(Input(0)) | st.floats(allow_nan=False).map(Number), applications, max_leaves=12))
def test_printed_text_parses_back(node):
    whole = Apply("sub", (Input(0), node))
    assert tree(to_text(whole)) == whole
