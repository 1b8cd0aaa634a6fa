import pickle
import warnings

import numpy as np
import pytest

import kernelproof as kp

RELU = kp.Elementwise("relu")
X = np.linspace(-2, 2, 64, dtype=np.float32)


@pytest.mark.parametrize(
    ("msg", "start"), [(None, "WRONG: "), ("layer 3", "layer 3\nWRONG: "), (str.lower, "wrong: elementwise")]
)
def test_the_error_holds_the_report_and_the_callers_message(msg, start):
    with pytest.raises(AssertionError) as raised:
        kp.assert_correct(RELU, X, actual=np.abs(X), msg=msg)
    assert str(raised.value).startswith(start)
    assert pickle.loads(pickle.dumps(raised.value)).report == kp.verify(RELU, X, actual=np.abs(X))


def test_a_sweeps_error_holds_its_first_report():
    result = kp.sweep(lambda op, x: np.abs(x), RELU, cases=3, dtypes="float32")
    with pytest.raises(AssertionError, match=r"^relu\nFAIL") as raised:
        result.assert_passed(msg="relu")
    assert raised.value.report is result.failures[0].report


@pytest.mark.parametrize("owner", [kp, kp.Client("local")])
def test_only_weak_inputs_warn_and_at_the_callers_line(owner):
    with pytest.warns(UserWarning, match="^weak_inputs: ") as caught:
        assert owner.assert_correct(RELU, -np.abs(X), actual=np.zeros_like(X))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        owner.assert_correct(RELU, X, actual=np.maximum(X, 0))


@pytest.mark.parametrize("case", kp.cases(kp.Matmul, cases=3, dtypes="float16", specials=False), ids=str)
def test_generated_cases_feed_parametrize(case):
    assert case.inputs[0].dtype == np.float16
    assert kp.verify(case.op, *case.inputs, actual=kp.run(case.op, *case.inputs))


def test_cases_follow_their_seed_and_give_new_tensors_each_time():
    first, again, other = (kp.cases(RELU, cases=5, seed=seed) for seed in (1, 1, 2))
    assert list(map(str, first)) == list(map(str, again)) != list(map(str, other))
    assert not np.shares_memory(first[0].inputs[0], first[0].inputs[0])


@pytest.mark.torch
def test_a_functions_cases_are_tensors_that_it_takes():
    for case in kp.cases(lambda x, w: (x @ w).relu(), inputs=["m k", "k 8"], cases=2, dtypes="float32"):
        assert kp.verify(case.op, *case.inputs, actual=case.op(*case.inputs))


@pytest.mark.parametrize("tensors", ["numpy", pytest.param("torch", marks=pytest.mark.torch)])
def test_cases_give_quantised_operands_that_the_library_can_hold(tensors):
    schemes = ["x=int8:tensor,w=int8:channel", "w=uint4:1x8:float16:zero_point"]
    for case in kp.cases(kp.Matmul, cases=4, quantized=schemes, shapes=[[(3, 16), (16, 16)]], tensors=tensors):
        assert type(case.inputs[1].scale).__module__ == tensors
        assert kp.verify(case.op, *case.inputs, actual=kp.run(case.op, *case.inputs))


def test_no_case_at_all_is_an_error_since_pytest_would_skip_the_test():
    with pytest.raises(kp.InvalidArgument, match=r"^where: "):
        kp.cases(RELU, shapes=[[(3,)]], where=lambda op, x: False)


def test_a_sweeps_own_keyword_is_refused_by_name():
    with pytest.raises(kp.InvalidArgument, match=r"^strided: "):
        kp.cases(kp.Softmax, strided=True)
