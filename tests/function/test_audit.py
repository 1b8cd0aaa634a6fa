import copy
import json
from xml.etree import ElementTree

import pytest

import kernelproof as kp

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from torch.utils.checkpoint import checkpoint  # noqa: E402

from benchmarks.audit.faults import FAULTS, Planter  # noqa: E402


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(2))
        self.norm, self.drop, self.head = nn.LayerNorm(16), nn.Dropout(), nn.Linear(16, 5)

    def forward(self, x):
        x = self.norm(self.stem(x).flatten(2).mT)[:, None]
        return self.head(self.drop(F.scaled_dot_product_attention(x, x, x, is_causal=True).mean((1, 2))))


class Backend(torch.utils._python_dispatch.TorchDispatchMode):
    """It runs its own kernel for one op."""

    def __init__(self, op, kernel):
        super().__init__()
        self.op, self.kernel = op, kernel

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return (self.kernel if op.overloadpacket is self.op else op)(*args, **kwargs or {})


def perceptron():
    return nn.Sequential(nn.Linear(12, 16), nn.Tanh(), nn.Sequential(nn.Linear(16, 8), nn.ReLU(inplace=True)))


@torch.library.custom_op("kernelproof_tests::gate", mutates_args=())
def gate(a: torch.Tensor, b: torch.Tensor, slip: float = 1.0) -> torch.Tensor:
    return F.silu(a) * b * slip


@torch.library.custom_op("kernelproof_tests::add_twice", mutates_args=["total"])
def add_twice(total: torch.Tensor, term: torch.Tensor) -> None:
    total += 2 * term


@pytest.mark.parametrize("autocast", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_training_step_is_right_and_keeps_its_bits(device, autocast):
    def step(model):
        torch.manual_seed(1)
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            logits = model(torch.randn(2, 3, 8, 8, device=device))
        F.cross_entropy(logits.float(), torch.tensor([1, 4], device=device)).backward()
        optimizer.step()
        return [logits, *model.state_dict().values(), torch.rand(3, device=device)]

    model = Net().to(device)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        plain = step(copy.deepcopy(model))
        with kp.audit(allow=["half_accumulate", "narrow_steps"] if autocast else ()) as audit:
            audited = step(model)
    audit.assert_passed()
    assert all(map(torch.equal, plain, audited))
    assert set(audit.not_judged) <= {"aten.bernoulli_"}
    judged_as = " ".join(result.report.problem for _, result in audit._calls)
    for op in ("Conv(", "Grad(Conv(", "Grad(Pool(", "Matmul(", "Attention(", "Softmax(", "Elementwise(", "batch_norm"):
        assert op in judged_as


@pytest.mark.parametrize(
    ("target", "fault", "name", "module", "backward"),
    [
        (0, "5% too large", "aten.addmm", "Sequential.0", False),
        (1, "one NaN", "aten.tanh", "Sequential.1", False),
        (3, "one sign flipped", "aten.relu_", "Sequential.2.1", False),
        (6, "a tail of zeros", "aten.mm", "Sequential.2.0", True),
        (8, "shifted by one", "aten.tanh_backward", "Sequential.1", True),
        (10, "5% too large", "aten.sum", "Sequential.0", True),
    ],
)
def test_a_fault_is_reported_at_its_module_and_nowhere_after(device, target, fault, name, module, backward):
    model, x = perceptron().to(device), torch.randn(9, 12, device=device)
    with Planter(target, FAULTS[fault]), kp.audit() as audit:
        model(x).sum().backward()
    assert [(one.name, one.module, one.report.verdict) for one in audit.failures] == [(name, module, "wrong")]
    assert json.loads(audit.to_json())["failures"][0]["backward"] == backward
    with pytest.raises(AssertionError, match=f"^step 3\nFAIL.*\n\n{name} in .*{module}\n") as raised:
        audit.assert_passed(msg="step 3")
    assert raised.value.report is audit.failures[0].report


@pytest.mark.parametrize(
    ("name", "kernel", "kind"),
    [
        ("relu", lambda x: x.abs_().clone(), "changed_input"),
        ("relu", lambda x: x, "other_function"),
        ("relu", lambda x: x.clamp_min(0)[1:], "shape"),
        ("relu", lambda x: x.clamp_min(0).half(), "narrow_output"),
        ("relu_", lambda x: x.clamp_min(0), "other_function"),
    ],
    ids=["writes to its input", "returns its input", "a row short", "a narrow type", "not in place"],
)
def test_a_kernel_is_held_to_the_ops_schema(name, kernel, kind):
    x, op = torch.randn(8, 8), getattr(torch.ops.aten, name)
    with Backend(op, kernel), kp.audit() as audit:
        op(x)
    assert [failure.report.findings[0].kind for failure in audit.failures] == [kind]


def test_onednns_switch_allows_bfloat16_operands_in_products_alone():
    def failures(precision, op, *inputs):
        narrow = Backend(op, lambda *values: op(*(one.bfloat16().float() for one in values)))
        with torch.backends.flags(fp32_precision=precision), narrow, kp.audit() as audit:
            op(*inputs)
        return len(audit.failures)

    x, aten = torch.randn(16, 16), torch.ops.aten
    assert [failures("bf16", aten.mm, x, x), failures("ieee", aten.mm, x, x), failures("bf16", aten.neg, x)] == [
        0,
        1,
        1,
    ]


def test_a_compiled_function_is_counted_and_still_compiles_afterwards():
    graphs, x = [], torch.randn(8)
    compiled = torch.compile(
        lambda x: x.sin() * 2, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    with kp.audit() as audit:
        compiled(compiled(x))
    assert (audit.judged, audit.not_judged, graphs) == (4, {"torch.compile": 2}, [])
    compiled(x)
    assert len(graphs) == 1


def test_an_op_that_takes_functions_runs_and_is_counted():
    x, choice = torch.randn(8), torch.tensor(True)
    with kp.audit() as audit:
        y = torch.cond(choice, lambda x: x.sin(), lambda x: x.cos(), (x,))
    assert torch.equal(y, x.sin())
    assert audit.not_judged == {"higher_order.cond": 1}


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_modules_calls_keep_its_name(reentrant):
    model = perceptron()
    with kp.audit(repeats=None) as audit:
        checkpoint(model, torch.randn(4, 12, requires_grad=True), use_reentrant=reentrant).sum().backward()
    calls = [(call["name"], call["module"], call["backward"]) for call in json.loads(audit.to_json())["calls"]]
    assert calls.count(("aten.tanh", "Sequential.1", False)) == 2
    assert calls.count(("aten.tanh_backward", "Sequential.1", True)) == 1


def test_views_copies_and_allocations_count_nowhere_and_an_empty_audit_fails():
    x = torch.randn(4, 6)
    with kp.audit() as audit:
        torch.zeros_like(x).copy_(x.t().contiguous().view(4, 6).clone())[1:].to(x.dtype, copy=True).fill_(2)[
            0, 0
        ].item()
    assert (audit.judged, audit.repeated, audit.not_judged, audit.passed) == (0, 0, {}, False)


@pytest.mark.parametrize(("repeats", "judged"), [(2, 3), (1, 2), (None, 6)])
def test_repeats_are_counted_and_left_out(repeats, judged):
    x = torch.randn(4, 6)
    with kp.audit(repeats=repeats) as audit:
        for tensor in (*[x] * 5, x[:2]):
            tensor.exp()
    assert (audit.judged, audit.repeated) == (judged, 6 - judged)


def test_calls_in_place_are_judged_on_what_they_overwrote():
    x, narrow, counts = torch.randn(40), torch.randn(40).bfloat16(), torch.arange(5)
    with kp.audit() as audit:
        x.mul_(x)
        torch.add(x, 2, out=x)
        x.index_add_(0, counts, x[5:10].clone())
        counts += 1
        torch.exp(narrow, out=x)
        x.gt_(1)
    assert (audit.judged, audit.passed, audit.not_judged) == (6, True, {})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.interpolate(x, (7, 90), mode="bicubic"),
        lambda x: torch.view_as_real(torch.view_as_complex(x.view(-1, 2)) * torch.polar(x[0, 0, 0, :1], x[0, 0, 0, 1])),
        lambda x: F.scaled_dot_product_attention(x, x, x, torch.arange(3, device=x.device)[:, None].expand(3, 3) > 0),
    ],
    ids=["rounded weights", "complex products", "a query with no key"],
)
def test_pytorchs_own_kernels_pass_where_one_steps_noise_is_not_enough(device, function):
    x = torch.randn(1, 2, 3, 64, device=device, requires_grad=True)
    with kp.audit() as audit:
        y = function(x)
        y.backward(torch.randn_like(y))
    audit.assert_passed()
    assert list(audit.not_judged) == ["aten.randn_like"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.group_norm(x, 2),
        lambda x: F.scaled_dot_product_attention(x, x, x),
    ],
    ids=["Welford's mean", "an infinite LSE"],
)
def test_an_infinity_from_an_earlier_call_is_not_blamed_on_this_one(function):
    x = torch.randn(1, 2, 8, 8)
    x[0, 1, 4, 4] = torch.inf
    with kp.audit() as audit:
        function(x)
    audit.assert_passed()
    assert not audit.not_judged


def test_a_gradient_may_have_either_of_its_inputs_dtypes():
    x, weight = torch.randn(1, 2, 4).half().requires_grad_(), torch.ones(2)
    y, gradient = F.group_norm(x, 1, weight), torch.randn_like(x)
    with kp.audit() as audit:
        y.backward(gradient)
    audit.assert_passed()


@pytest.mark.parametrize("row", [None, 3, 700, 999], ids=["right", "a used row", "an unused row", "the padding"])
def test_an_embeddings_gradient_is_judged_in_every_row(device, row):
    def spoil(values):
        values[row, 5] += 1

    words, gradient = torch.tensor([3, 999, 40, 3], device=device), torch.randn(4, 8, device=device)
    with Planter(0, row and spoil), kp.audit() as audit:
        torch.ops.aten.embedding_dense_backward(gradient, words, 1000, 999, False)
    assert (audit.judged, audit.passed) == (1, row is None)


def test_inference_mode_is_judged_by_the_same_calls():
    model, x = perceptron(), torch.randn(3, 4, 12)
    with torch.inference_mode(), kp.audit() as audit:
        audited = model(x)
    assert audit.passed
    assert "aten.addmm" in audit.to_json()
    assert torch.equal(audited, model(x))


def test_a_custom_op_is_counted_until_it_is_defined():
    a, b = torch.randn(2, 8, 32)
    with kp.audit() as audit:
        gate(a, b.neg())
    assert (audit.judged, audit.not_judged) == (1, {"kernelproof_tests.gate": 1})
    assert "definitions=" in str(audit)

    definitions = {
        torch.ops.kernelproof_tests.gate: lambda a, b, slip=1.0: F.silu(a) * b,
        add_twice: lambda total, term: total.add_(term, alpha=2),
    }
    with kp.audit(definitions=definitions) as audit:
        add_twice(a, gate(a, b))
        gate(a, b, 1.01)
    assert (audit.judged, audit.not_judged) == (3, {})
    assert [(one.name, one.report.findings[0].kind) for one in audit.failures] == [("kernelproof_tests.gate", "scale")]


def test_a_definition_that_cannot_be_used_fails_the_audit_and_the_model_goes_on():
    a = torch.randn(8)
    with kp.audit(definitions={gate: lambda a: a}) as audit:
        y = gate(a, a).neg()
    assert torch.equal(y, -gate(a, a))
    assert (audit.not_judged, audit.passed) == ({"kernelproof_tests.gate": 1}, False)
    assert "positional argument" in str(audit)


def test_an_extensions_loosely_registered_ops_do_not_pass_in_silence():
    x = torch.randn(8)
    with torch.library._scoped_library("kernelproof_loose", "DEF") as library:
        library.define("composite(Tensor x) -> Tensor")
        library.impl("composite", lambda x: x.exp() * 1.1, "CompositeImplicitAutograd")
        library.define("undeclared(Tensor out) -> ()")
        library.impl("undeclared", lambda out: out.numpy().fill(0), "CPU")
        ops = torch.ops.kernelproof_loose
        with kp.audit(definitions={ops.composite: torch.exp}) as split:
            ops.undeclared(ops.composite(x))
        with torch.inference_mode(), kp.audit(definitions={ops.composite: torch.exp}) as whole:
            ops.composite(x)
    assert split.not_judged == {"kernelproof_loose.composite": 1, "kernelproof_loose.undeclared": 1}
    assert ([one.name for one in whole.failures], whole.not_judged) == (["kernelproof_loose.composite"], {})


@pytest.mark.parametrize("arguments", [{"repeats": 0}, {"allow": "slop"}, {"definitions": {"gate": abs}}])
def test_bad_arguments_are_refused_by_name(arguments):
    with pytest.raises(kp.InvalidArgument, match=f"^{next(iter(arguments))}: "):
        kp.audit(**arguments)


def test_an_error_in_the_model_ends_the_audit_and_keeps_its_results():
    model, x = perceptron(), torch.randn(4, 12)
    with pytest.raises(RuntimeError, match="shapes"), kp.audit() as audit:
        model(model(x))
    model(x)
    assert (audit.judged, audit.passed) == (4, True)


@pytest.mark.gpu
def test_tf32_passes_only_where_pytorchs_switch_allows_it():
    class Switched(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
                return op(*args, **kwargs or {})

    x, w = torch.randn(8, 64, 16, 16, device="cuda"), torch.randn(64, 64, 1, 1, device="cuda")
    verdicts = []
    for allowed in (True, False):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed), Switched(), kp.audit() as audit:
            F.conv2d(x, w)
        verdicts.append([one.report.findings[0].kind for one in audit.failures])
    assert verdicts == [[], ["tf32"]]


def test_every_format_shows_the_failure_and_keeps_a_modules_name_as_text():
    name = "<b>&\x1b"
    model = nn.Sequential()
    model.add_module(name, nn.Sequential(nn.Linear(12, 16), nn.Dropout()))
    x = torch.randn(9, 12)
    with Planter(0, FAULTS["5% too large"]), kp.audit() as audit:
        model(x)
    document = json.loads(audit.to_json())
    assert (document["passed"], document["judged"], document["not_judged"]) == (False, 3, {"aten.bernoulli_": 1})
    assert document["failures"][0]["report"]["findings"][0]["kind"] == "scale"
    suite = ElementTree.fromstring(audit.to_junit())
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["4", "1", "1"]
    page = audit.to_html()
    assert page.index("the first failure") < page.index("aten.bernoulli_") < page.index("By module")
    assert "&lt;b&gt;&amp;" in page
    assert name not in page + str(audit) + repr(audit)
