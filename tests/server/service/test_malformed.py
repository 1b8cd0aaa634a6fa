"""Whatever arrives, the server answers with a status of its own choosing, and goes on serving."""

import math

import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.rpc import COMPUTE_RPCS, channel_to, good_requests, start, status_of
from tests.support.servers import running_server

EXPECTED = {"OK", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "UNAVAILABLE"}  # the last for a GPU that is not there
SIZES = [0, 1, 2, 3, 4, 5, 33, 1000, 2**16, 2**31 - 1, 2**31, 2**32 - 1]
VALUES = {
    Field.CPPTYPE_INT64: st.sampled_from([*SIZES, -1, -2, 2**40, 2**58, 2**63 - 1, -(2**63)]),
    Field.CPPTYPE_UINT64: st.sampled_from([0, 1, 2**64 - 1]),
    Field.CPPTYPE_UINT32: st.sampled_from(SIZES),
    Field.CPPTYPE_ENUM: st.integers(-1, 24),
    Field.CPPTYPE_BOOL: st.booleans(),
    Field.CPPTYPE_DOUBLE: st.sampled_from([0.0, -0.0, 1.0, -1.5, 5e-324, 1e308, -1e308, math.inf, math.nan]),
    Field.CPPTYPE_STRING: st.sampled_from(["", "cpu", "cuda", "pow", "clip", "log", "tf32", "é" * 9000]) | st.text(),
}


@pytest.fixture(scope="module")
def node():
    with running_server("--device", "cpu", "--max-work", "2e7", "--max-bytes-in-flight", "64MiB") as node:
        yield node
        assert not node.events("internal_error")
        assert "Traceback" not in node.log()


@pytest.fixture(scope="module")
def channel(node):
    with channel_to(node.target) as channel:
        yield channel


def mutate(draw, message):
    """Change one field, at any depth. Fields that are set are likelier, so that most results are nearly valid."""
    fields = [*message.DESCRIPTOR.fields, *[field for field, _ in message.ListFields()] * 4]
    if not fields:
        return
    field = draw(st.sampled_from(fields))
    value = getattr(message, field.name)
    repeated, action = hasattr(value, "extend"), draw(st.integers(0, 7))
    if action == 7:
        message.ClearField(field.name)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        mutate(draw, value[draw(VALUES[Field.CPPTYPE_STRING] | st.just("values"))])
    elif field.message_type:
        if repeated:
            value = value[draw(st.integers(0, len(value) - 1))] if value and action < 6 else value.add()
        mutate(draw, value)
    else:
        new = draw(st.binary(max_size=32) if field.type == Field.TYPE_BYTES else VALUES[field.cpp_type])
        if not repeated:
            setattr(message, field.name, new)
        elif value and action < 5:
            value[draw(st.integers(0, len(value) - 1))] = new
        else:
            value.append(new)


@st.composite
def changed_fields(draw):
    requests = good_requests()
    rpc = draw(st.sampled_from(COMPUTE_RPCS))
    messages = requests[rpc]
    if rpc == "Verify":
        name = draw(st.sampled_from(["Conv", "Pool", "Elementwise"]))
        getattr(messages[0], name.lower()).CopyFrom(requests[name][0])
        if draw(st.booleans()):
            messages[0].node_kernel.SetInParent()
    for _ in range(draw(st.integers(1, 3))):
        mutate(draw, messages[0])
    return rpc, messages


@st.composite
def changed_bytes(draw):
    rpc = draw(st.sampled_from(COMPUTE_RPCS))
    first, *rest = (message.SerializeToString() for message in good_requests()[rpc])
    begin = draw(st.integers(0, len(first)))
    return rpc, [first[:begin] + draw(st.binary(max_size=3)) + first[begin + draw(st.integers(0, 3)) :], *rest]


@st.composite
def shuffled_streams(draw):
    parts = st.sampled_from([message for messages in good_requests().values() for message in messages])
    rpc = draw(st.sampled_from(COMPUTE_RPCS))
    opening = good_requests()[rpc][: draw(st.integers(0, 2))]
    return rpc, opening + draw(st.lists(parts | st.binary(max_size=8), max_size=4))


@pytest.mark.parametrize("examples", [150, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("calls", [changed_fields, changed_bytes, shuffled_streams])
def test_no_request_breaks_the_server(channel, calls, examples):
    seen = set()

    @settings(max_examples=examples)
    @given(calls())
    def check(call):
        status = status_of(start(channel, *call))
        assert status in EXPECTED
        seen.add(status)

    check()
    assert {"OK", "INVALID_ARGUMENT"} <= seen
