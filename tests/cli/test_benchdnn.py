import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelproof as kp
from kernelproof_cli.formats import load_problems
from tests.support.problems import described

CONV = "ic2oc3iw5kw3"
LAST = "layout='channels_last'"
CLIENT = kp.Client("local", device="cpu")


def write(name, *lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(lines), "utf-8")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("oc4_ic2_iw9kw3dw1_n3x3", "Conv(dilation=2) on x f32[2, 2, 9], w f32[4, 2, 3]"),
        ("g2ic4oc4id5kd2", "Conv(groups=2) on x f32[2, 4, 5, 5, 5], w f32[4, 2, 2, 2, 2]"),
        ("ic1oc1iw8ow4kw3sw2", "Conv(stride=2, padding=((0, 1),)) on x f32[2, 1, 8], w f32[1, 1, 3]"),
        ("ic1oc1iw8ow4kw3sw2pw1", "Conv(stride=2, padding=((1, 0),)) on x f32[2, 1, 8], w f32[1, 1, 3]"),
        ("ic1oc1iw8kw1sw2_sh1ph0", "Conv(stride=2) on x f32[2, 1, 8], w f32[1, 1, 1]"),
        ("ic1oc1iw2kw3sw2", "Conv(stride=2, padding=((0, 1),)) on x f32[2, 1, 2], w f32[1, 1, 3]"),
        ("ic1oc1iw9ow3kw3pw0", "Conv() on x f32[2, 1, 5], w f32[1, 1, 3]"),
        ("ic1oc1ih6kh3iw7kw1sw2", "Conv(stride=(1, 2)) on x f32[2, 1, 6, 7], w f32[1, 1, 3, 1]"),
        (
            f"--dt=bf16 --dir=FWD_B --bia-dt=undef --mb=3 --dtag=axb --allow-enum-tags-only=0 {CONV}",
            f"Conv({LAST}) on x bf16[3, 5, 2], w bf16[3, 3, 2], bias bf16[3]",
        ),
        (f"--dt=bf16:bf16:f32 --bia-dt=f32 {CONV}", "Conv() on x bf16[2, 2, 5], w bf16[3, 2, 3], bias f32[3] -> f32"),
        (f"--cfg=u8s8s32 {CONV}", "Conv() on x uint8[2, 2, 5], w int8[3, 2, 3] -> int32"),
        (f"--attr-fpmath=tf32 {CONV}", "Conv(precision='tf32') on x f32[2, 2, 5], w f32[3, 2, 3]"),
        (
            f"--dir=BWD_D --dt=f32:bf16:bf16 {CONV}",
            "Grad(Conv()) on dy bf16[2, 3, 3], x f32[2, 2, 5], w bf16[3, 2, 3] -> f32",
        ),
        (
            "--deconv g2ic4oc6iw5ow10kw3sw2pw1",
            "ConvTranspose(stride=2, padding=((1, 0),), groups=2) on x f32[2, 4, 5], w f32[4, 3, 3]",
        ),
        (
            "ic1oc1iw4ow8kw1sw2pw0n'net:deconv1'",
            "ConvTranspose(stride=2, output_padding=1) on x f32[2, 1, 4], w f32[1, 1, 1]",
        ),
        ("--dt=s8 ic3iw8ow4kw3sw2", "Pool('max', window=3, stride=2, padding=((0, 1),)) on x int8[2, 3, 8]"),
        (
            "--alg=avg_np --tag=axb ic3iw8kw2dw1",
            f"Pool('avg', window=2, stride=1, dilation=2, count_include_pad=False, {LAST}) on x f32[2, 8, 3]",
        ),
        ('--reset 4x6:6x5_n"a name"', "Matmul() on x f32[4, 6], w f32[6, 5]"),
        (
            "--reset --wtag=acb --strides=24x1x4:: --bia-dt=f32 --bia_mask=4 2x4x6:1x6x5:2x4x5",
            "Matmul(transpose_x=True, transpose_w=True) on x f32[2, 6, 4], w f32[1, 5, 6], bias f32[1, 1, 5]",
        ),
    ],
)
def test_a_descriptor_means(line, expected):
    assert described(f"./benchdnn --dir=FWD_D {line}") == [expected]


def test_a_deconv_has_the_output_that_its_descriptor_gives():
    for size, output, taps, stride, padding in itertools.product((2, 4), (7, 8, 9), (1, 4), (2, 3), (0, 2)):
        [problem] = load_problems([f"--deconv ic1oc1iw{size}ow{output}kw{taps}sw{stride}pw{padding}"]).problems
        assert problem.inputs[0].shape[2] == size
        assert (problem.signature.outputs[0].shape[2] == output) != ("cropped output" in problem.name)


def test_a_list_gives_a_problem_for_each_value():
    problems = load_problems([f"--stag=any,axb --mb=2,16 --attr-post-ops=,relu {CONV}"]).problems
    assert [(problem.op.layout, problem.inputs[0].shape[0], problem.op.epilogue) for problem in problems] == list(
        itertools.product(("channels_first", "channels_last"), (2, 16), (None, "relu(y)"))
    )
    assert len({problem.name for problem in problems}) == len(problems)


@pytest.mark.parametrize(
    ("line", "note"),
    [
        (f"--stag=aBx16b {CONV}", "aBx16b, run as channels_first"),
        (f"--stag=axb --dtag=abx {CONV}", "abx, run as channels_last"),
        (f"--dt=f32:f16:f32 {CONV}", "w holds float16 values as float32"),
        (f"--attr-fpmath=bf16 {CONV}", "bf16 math, run in full precision"),
        ("--dt=u8:f16 ic3iw8kw2", "x holds uint8 values as float16"),
        ("--dtag=ba 4x6:6x5", "an output in ba, run as row-major"),
    ],
)
def test_a_nearby_form_is_named(line, note):
    [problem] = load_problems([line]).problems
    assert problem.name.endswith(f"({note})")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"--attr-post-ops=dw:k3s1p1 {CONV}", "dw in --attr-post-ops"),
        (f"--attr-post-ops={'+'.join(['swish:2'] * 40)} {CONV}", "so long a chain"),
        (f"--attr-post-ops={'+'.join(['sum'] * 7)} {CONV}", "more than 6 tensors"),
        (f"--attr-dropout=0.5 {CONV}", "--attr-dropout"),
        (f"--attr-zero-points=src:common:1 {CONV}", "on float32 data"),
        (f"--attr-scales=src:per_dim_1 {CONV}", "vary within a sum"),
        (f"--dir=BWD_D --attr-post-ops=relu {CONV}", "in a gradient"),
        (f"--dt=f4_e3m0 {CONV}", "f4_e3m0"),
        (f"--dt=f32:f32:s32 {CONV}", "int32"),
        ("--attr-post-ops=relu ic3iw8kw2", "--attr-post-ops is not supported for pool"),
        ("--dt=s8 --alg=avg_p ic3iw8kw2", "int8 is not supported for avg Pool"),
        ("ic3iw8kw2pw2", "only padding"),
        ("--strides=8x1:: 4x6:6x5", "not dense"),
        ("--attr-scales=dst:mx:e8m0:1x32 4x6:6x32", "the policy mx"),
        ("--eltwise 2x3x4", "--eltwise"),
        ("--batch=gone", "there is no file gone"),
    ],
)
def test_what_does_not_run_is_listed(line, reason):
    loaded = load_problems([line])
    assert not loaded.problems
    assert [reason in skipped.reason for skipped in loaded.skipped] == [True]


def values(tensor):
    return tensor.array().astype(np.float64)


def test_attributes_apply_in_the_order_that_onednn_gives():
    line = (
        "--dt=u8:s8:f32 --bia-dt=f32 --wtag=ba --attr-scales=src:common:0.25+wei:per_ocic:f16:2x1+dst:common:2 "
        "--attr-zero-points=src:common:3+wei:per_oc:s8+dst:common:5 "
        "--attr-post-ops=sum:0.5:1+linear:1e+1:2+mul:s8:per_dim_0+relu:0.5 3x4:4x5"
    )
    [problem] = load_problems([line]).problems
    x, w, bias, previous, factor = problem.inputs
    weights = (values(w.data.data) - values(w.data.zero_point)) * values(w.scale).repeat(2, 1)
    y = (values(x.data) - 3) * 0.25 @ weights.T + values(bias)
    y = (10 * (y + 0.5 * (values(previous) - 1)) + 2) * values(factor)
    assert (w.data.zero_point.shape, factor.shape) == ((5, 1), (3, 1))
    assert CLIENT.verify(problem.op, *problem.inputs, actual=np.float32(np.maximum(y, y / 2) / 2 + 5))


def test_scales_on_floats_come_before_the_bias():
    [problem] = load_problems([f"--stag=axb --attr-scales=src:common:4+wei:per_oc {CONV}"]).problems
    assert (problem.op.epilogue, problem.inputs[2]) == ("y * 4.0 * a + b", None)
    assert [tensor.shape for tensor in problem.inputs[3:]] == [(1, 1, 3)] * 2


@pytest.mark.parametrize("types", ["u8:s8:s8", "s8:s8:f16", "f16:s4:f16", "f8_e5m2", "f4_e2m1:f4_e2m1:f8_e4m3"])
def test_quantised_data_leaves_the_output_in_range(types):
    [problem] = load_problems([f"--dt={types} 8x256:256x16"]).problems
    y = CLIENT.run(problem.op, *problem.inputs, out_dtype=problem.out_dtype).astype(np.float64)
    assert np.isfinite(y).all()
    assert np.mean(np.abs(y) == np.abs(y).max()) < 0.1


def test_a_backslash_joins_the_parts_of_a_word():
    write("list", "--dt=f32, \\", "   # a comment", "  f16 \\", "--mb=3 \\", "ic2oc3\\", "iw5kw3")
    assert described("list") == described(f"--dt=f32,f16 --mb=3 {CONV}")
    assert described(f"benchdnn --conv \\\n {CONV} \\\n {CONV}") == described(CONV, CONV)


def test_a_batch_file_lies_beside_its_own_and_shares_the_options():
    write("inputs/top", "--dt=f16 --batch=shapes", "4x6:6x5")
    write("inputs/shapes", "2x3:3x4", "--dt=bf16")
    loaded = load_problems(["inputs/top"])
    assert [problem.name for problem in loaded.problems] == ["shapes:1 2x3:3x4 --dt=f16", "top:2 4x6:6x5 --dt=bf16"]
    assert loaded.files == [Path("inputs/top"), Path("inputs/shapes")]


def test_a_batch_file_reaches_nothing_outside_its_folder():
    write("secret", "a secret")
    write("inputs/top", "--batch=../secret")
    [skipped] = load_problems(["inputs/top"]).skipped
    assert "leads out of that folder" in skipped.reason


def test_a_cycle_of_batch_files_is_refused():
    write("one", CONV, "--batch=two")
    write("two", "--batch=./one")
    with pytest.raises(kp.InvalidArgument, match="^one: line 2: two: line 1: .*would include itself"):
        load_problems(["one"])


@pytest.mark.parametrize(("options", "op"), [([], kp.ConvTranspose), (["--conv"], kp.Conv)])
def test_a_folder_names_the_driver_unless_a_flag_does(options, op):
    write("deconv/shapes", CONV)
    loaded = load_problems([*options, "deconv/shapes"])
    assert [type(problem.op) for problem in loaded.problems] == [op]
    assert any("read as --deconv" in remark for remark in loaded.remarks) == (not options)


def test_lists_that_multiply_too_far_are_refused_at_once():
    with pytest.raises(kp.InvalidArgument, match="at most 500,000 problems"):
        load_problems([f"--mb={'1,' * 999}1 --dt={'f16,' * 999}f32 {CONV}"])


def test_match_chooses_descriptors():
    loaded = load_problems([rf"--match=.*kw\d_nfirst {CONV}_nfirst {CONV}_nsecond"])
    assert [problem.name for problem in loaded.problems] == [f"{CONV}_nfirst"]
    assert loaded.remarks == ["PROBLEMS: leaving out 1 descriptor(s) that --match rejects"]


@settings(max_examples=200)
@given(st.data())
def test_damaged_options_are_read_or_refused(data):
    line = (
        "--dt=u8:s8:f16 --bia-dt=f32 --attr-scales=src:common:2:f16+wei:per_oc+dst:per_oc "
        "--attr-zero-points=src:per_dim_1:s8+dst:common:1 --attr-post-ops=sum:2:1:u8+add:f32:3+clip:0:6 "
    )
    parts = re.split("([:+=])", line + data.draw(st.sampled_from([CONV, "4x6:6x5", f"--deconv {CONV}"])))
    junk = st.sampled_from(["", "0", "-1", "0.5", "9" * 30, "2x2", "e8m0", "s32", "f8_e4m3", "²", *parts])
    for _ in range(data.draw(st.integers(1, 2))):
        parts[data.draw(st.integers(0, len(parts) - 1))] = data.draw(junk)
    write("damaged", "".join(parts))
    try:
        loaded = load_problems(["damaged"])
        outcome = all(problem.signature for problem in loaded.problems) and loaded.problems + loaded.skipped
    except kp.InvalidArgument as error:
        outcome = str(error).startswith("damaged: ")
    assert outcome
