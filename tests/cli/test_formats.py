import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelproof as kp
from kernelproof_cli.formats import load_problems
from tests.support.problems import described

MIOPEN = (
    "MIOpenDriver convfp16 -n 8 -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 -t 1"
)
CK = "grouped_conv_fwd 1 1 0 1 1 0 1 2 2 4 8 3 3 2 9 10 2 1 1 2 1 0 0 1"
BENCHDNN = 'g1mb2ic64ih56oc64oh56kh3ph1n"resnet:res2 a"'
LAST = "layout='channels_last'"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (MIOPEN, "Conv(padding=1) on x f16[8, 64, 56, 56], w f16[64, 64, 3, 3]"),
        ("./bin/MIOpenDriver conv -F 1", "Conv() on x f32[100, 3, 32, 32], w f32[32, 3, 3, 3]"),
        (
            "convbfp16 -n 9 -n 1 -c 4 -k 6 -g 2 -u 2 -q 1 -j 3 -b 1 -I NHWC --fil_layout NHWC -O NHWC -F 1",
            f"Conv(stride=(2, 1), padding=(0, 1), dilation=(1, 3), groups=2, {LAST}) "
            "on x bf16[1, 32, 32, 4], w bf16[6, 3, 3, 2], bias bf16[6]",
        ),
        (
            r"conv -_ 3 -\! 9 -@ 2 -# 3 '-$' 1 -^ 2 --batchsize 1 -F 1 # a comment",
            "Conv(stride=(3, 1, 1), padding=(1, 0, 0), dilation=(2, 1, 1)) "
            "on x f32[1, 3, 9, 32, 32], w f32[32, 3, 2, 3, 3]",
        ),
        ("conv -z same -u 2 -F 1", "Conv(stride=(2, 1), padding=(0, 1)) on x f32[100, 3, 32, 32], w f32[32, 3, 3, 3]"),
        ("conv -z same -l 2 -F 1", "Conv(dilation=(2, 1)) on x f32[100, 3, 32, 32], w f32[32, 3, 3, 3]"),
        (
            "conv -F 1 -M 0 -r 0 -Z 0 -L 1 -N 1 -& 3 -U -1 -T -1 -R -1",
            "Conv(precision='tf32') on x f32[100, 3, 32, 32], w f32[32, 3, 3, 3]",
        ),
        (f"{MIOPEN} -M 0", "Conv(padding=1) on x f16[8, 64, 56, 56], w f16[64, 64, 3, 3]"),
        (
            "conv -m trans -c 4 -k 6 -g 2 -u 2 -Y 1 -F 1",
            "ConvTranspose(stride=(2, 1), groups=2, output_padding=(1, 0)) on x f32[100, 4, 32, 32], w f32[4, 3, 3, 3]",
        ),
        ("conv -m trans -k 1 -g 3 -F 1", "ConvTranspose(groups=3) on x f32[100, 3, 32, 32], w f32[3, 1, 3, 3]"),
        ("convint8 -F 1", "Conv() on x int8[100, 3, 32, 32], w int8[32, 3, 3, 3] -> int32"),
        ("convfp8 -F 1", "Conv() on x f8_e4m3fnuz[100, 3, 32, 32], w f8_e4m3fnuz[32, 3, 3, 3] -> f8_e4m3fnuz"),
        ("gemmfp16 -m 4 -n 5 -k 6 -v 1 -b 2", "Matmul(transpose_w=True) on x f16[2, 4, 6], w f16[2, 5, 6]"),
        (
            "gemm -m 4 -n 5 -k 6 -u 1 -C 1 -A 2 -B 0.5",
            "Matmul(transpose_w=True, epilogue='2.0 * y + 0.5 * a') on x f32[5, 6], w f32[4, 6], a f32[5, 4]",
        ),
        ("pool -n 1 -H 5 -W 6 -F 1", "Pool('max', window=3, stride=1) on x f32[1, 3, 5, 6]"),
        (
            "poolfp16 -M 0 --input 2x3x8x9,216x1x27x3 -y 2 -p 1 -v 2 -u 3 -m avg -F 1",
            f"Pool('avg', window=(2, 3), stride=(2, 3), padding=(1, 0), count_include_pad=False, {LAST}) "
            "on x f16[2, 8, 9, 3]",
        ),
        (
            "pool -W 1x2x5x6x7,NCDHW -Z 2 -s 2 -o 1 -m avg_in -F 1",
            "Pool('avg', window=(2, 3, 3), stride=(2, 1, 1), padding=(1, 0, 0)) on x f32[1, 2, 5, 6, 7]",
        ),
        (
            f"ckProfiler {CK}",
            f"Conv(stride=(2, 1), padding=((1, 0), (0, 1)), dilation=(1, 2), groups=2, {LAST}) "
            "on x f16[4, 9, 10, 6], w f16[16, 3, 2, 3]",
        ),
        ("grouped_conv_fwd 0 2 0 1 1 0 1 1 1 2 4 3 3 9 1 1 0 0", "Conv() on x f32[2, 3, 9], w f32[4, 3, 3]"),
        (
            "grouped_conv_fwd 8 3 0 1 1 0 1 1 1 2 4 3 3 9 1 1 0 0",
            "Conv(precision='tf32') on x f32[2, 3, 9], w f32[4, 3, 3]",
        ),
        (
            "grouped_conv_bwd_data 1 1 1 1 0 1 1 1 2 4 3 3 9 1 1 0 0 -1 --instance 2",
            f"Grad(Conv({LAST})) on dy f16[2, 7, 4], x f16[2, 9, 3], w f16[4, 3, 3]",
        ),
        (
            "grouped_conv_bwd_weight 2 4 1 1 0 1 1 1 2 4 3 3 9 1 1 0 0 all",
            "Grad(Conv(), wrt='w') on dy bf16[2, 4, 7], x bf16[2, 3, 9], w f32[4, 3, 3] -> f32",
        ),
        ("gemm 1 1 1 1 0 1 4 5 6 6 6 5", "Matmul(transpose_w=True) on x f16[4, 6], w f16[5, 6]"),
        (
            "batched_gemm 3 2 1 1 0 1 4 5 6 -1 -1 -1 -1 -1 20 2",
            "Matmul(transpose_x=True) on x int8[2, 6, 4], w int8[2, 6, 5] -> int8",
        ),
        ("gemm_universal 8 0 1 1 0 1 4 5 6 -1 -1 -1 1", "Matmul() on x f16[4, 6], w int4[6, 5] -> f16"),
        (BENCHDNN, "Conv(padding=1) on x f32[2, 64, 56, 56], w f32[64, 64, 3, 3], bias f32[64]"),
    ],
)
def test_a_line_means(line, expected):
    assert described(line) == [expected]


@pytest.mark.parametrize(
    ("line", "passes"),
    [
        ("conv", [None, "x", "w"]),
        ("conv -F 2", ["x"]),
        ("conv -F 5 -b 1", [None, "w", "bias"]),
        ("conv -m trans -F 6", ["x", "w"]),
        ("pool", [None, "x"]),
        (f"--dir=FWD_D,BWD_D,bwd_w,BWD_WB {BENCHDNN}", [None, "x", "w", "w", "bias"]),
    ],
)
def test_each_direction_is_a_problem(line, passes):
    assert [getattr(problem.op, "wrt", None) for problem in load_problems([line]).problems] == passes


@pytest.mark.parametrize(
    ("line", "runs", "reason"),
    [
        ("convint8 -F 3", 1, "gradients in int8"),
        ("convint8 -m trans -F 1", 0, "int8 is not supported for ConvTranspose"),
        ("conv -Z 1 -L 4", 0, "--tensor_vect 1"),
        ("convfp16 -U fp8", 0, "--in_cast_type fp8"),
        ("conv -I CHWN", 0, "CHWN"),
        ("MIOpenDriver bnormfp16 -n 1", 0, "bnormfp16"),
        (CK.replace("fwd 1", "fwd 9"), 0, "dtype 9"),
        ("gemm 1 1 1 1 0 1 4 5 6 8 6 5", 0, "StrideA 8"),
        ("gemm_add_relu 1 1", 0, "gemm_add_relu"),
    ],
)
def test_what_does_not_run_is_listed(line, runs, reason):
    loaded = load_problems([line])
    [skipped] = loaded.skipped
    assert len(loaded.problems) == runs
    assert reason in skipped.reason


def test_a_command_may_come_without_quotes():
    assert described(BENCHDNN, *MIOPEN.split(), "ckProfiler", *CK.split()) == described(BENCHDNN, MIOPEN, CK)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    lines = [
        "# naïve MIOpen shapes",
        "",
        MIOPEN.replace(" -k", " \\\n -k"),
        f"# {MIOPEN}",
        f"\t{CK} # from ckProfiler runs",
        BENCHDNN,
        " ",
    ]
    Path("list.txt").write_text("\n".join(lines), encoding, newline=newline)
    assert described("list.txt") == described(MIOPEN, CK, BENCHDNN)
    assert [problem.name.split()[0] for problem in load_problems(["list.txt"]).problems] == [
        f"list.txt:{number}" for number in (3, 6, 7)
    ]


@pytest.mark.parametrize("noise", ["\x1b[32mINFO\x1b[0m 10%|██████ | 0.3 µs".encode(), b"cut off \xe2\x96"])
def test_a_log_may_hold_any_bytes(noise):
    Path("run.log").write_bytes(noise + f"\nMIOpen(HIP): {MIOPEN}\n".encode())
    assert described("run.log") == described(MIOPEN)


@pytest.mark.parametrize(
    "prefix", ["MIOpen(HIP): Command [LogCmdConvolution] ./bin/", "[rank #3] 12:00 /opt/rocm/bin/"]
)
def test_a_log_says_what_it_left_out(prefix):
    Path("run.log").write_text(f"epoch 1\n{prefix}{MIOPEN}\nconv layers: 3\n{prefix}{MIOPEN}\n{prefix}{MIOPEN} -n 1\n")
    loaded = load_problems(["run.log"])
    assert [problem.inputs[0].shape[0] for problem in loaded.problems] == [8, 1]
    assert loaded.remarks == [
        "run.log: read as a log, leaving out 2 line(s) that hold no problem and 1 that repeat one"
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("some prose", "expected a MIOpenDriver line"),
        (f"{MIOPEN} -n", "-n: expected a value"),
        (f"{MIOPEN} -n many", "--batchsize: expected an integer"),
        (f"{MIOPEN} -K 1", "'-K'"),
        (f"{MIOPEN} -u 0", "--conv_stride_h"),
        (f"{MIOPEN} -g 5", "groups"),
        (f"{MIOPEN} -y 99", "spans 99"),
        ("MIOpenDriver convfp61", "convfp16"),
        ("pool --input 3x4", "--input"),
        (CK[:-2], "expected 24 numbers"),
        ("--conv ic3ih8kh3", "the key oc"),
        ("2x3:4x5", "w: expected 3"),
        ("--attr-post-ops=relu:lots 2x3:3x4", "'lots'"),
        ("gemm 1 1 1", "expected 12 numbers"),
        ("ic3oc3ih8kh3zz1", "'zz1'"),
    ],
)
def test_a_bad_line_is_named_by_its_number(line, words):
    Path("list.txt").write_text(f"# shapes\n{CK}\n\n{line}\n")
    with pytest.raises(kp.InvalidArgument, match="^list.txt: line 4: ") as refusal:
        load_problems(["list.txt"])
    assert words in str(refusal.value)


def test_no_problem_at_all_is_refused():
    Path("empty.txt").write_text("# nothing\n")
    for source, words in (("empty.txt", "found none"), ("gone.txt", "a file that exists")):
        with pytest.raises(kp.InvalidArgument, match=words):
            load_problems([source])


def document(**changes):
    inputs = [{"shape": [1, 2, 5], "fill": {"kind": "integers", "high": 3}}, {"shape": [4, 2, 3]}, None]
    problem = {"name": "mine", "op": {"type": "conv", "padding": [[0, 1]]}, "inputs": inputs} | changes
    return json.dumps({"schema_version": 1, "problems": [problem]}, indent=1)


def test_our_own_json():
    Path("p.json").write_text("// a comment\n" + document(out_dtype="float16"), "utf-16")
    [problem] = load_problems(["p.json"]).problems
    assert (problem.name, problem.op, problem.out_dtype.name) == ("mine", kp.Conv(padding=[(0, 1)]), "float16")
    assert set(problem.inputs[0].array().flat) == {0, 1, 2}


def test_indices_that_are_given_as_a_shape_lie_in_their_windows():
    op = {"type": "grad", "op": {"type": "pool", "kind": "max", "window": 3, "return_indices": True}}
    inputs = [{"shape": [2, 3, 4]}, {"shape": [2, 3, 12]}, {"shape": [2, 3, 4], "dtype": "int32"}]
    [problem] = load_problems([document(op=op, inputs=inputs)]).problems
    assert problem.inputs[2].dtype == "int32"
    assert (problem.inputs[2] // 3 == [0, 1, 2, 3]).all()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (document().replace('"schema_version": 1', '"schema_version": 2'), "schema_version"),
        (document().replace('"mine"', "mine"), "line 5"),
        (document().replace('"name"', '"op"'), "twice"),
        (document(op={"type": "conv", "strides": 2}), r"problems\[0\].*'strides'"),
        (document(op={"type": "topk"}), "the key 'k'"),
        (document(inputs=[{"shape": [1, 2, 5], "file": "gone.bin"}]), r"inputs\[0\]: gone.bin"),
        (document(inputs=[{"shape": [1, 2, 5]}]), "Conv expects x and w"),
    ],
)
def test_bad_json_is_named(text, words):
    with pytest.raises(kp.InvalidArgument, match=words):
        load_problems([text])


@settings(max_examples=200)
@given(st.data())
def test_damaged_text_is_read_or_refused(data):
    lines = [
        MIOPEN,
        CK,
        "--dt=f16 " + BENCHDNN,
        "pool --input 1x2x8x8,NHWC",
        "gemm 1 1 1 1 0 1 4 5 6 6 6 5",
        document(),
    ]
    words = data.draw(st.sampled_from(lines)).split()
    junk = st.sampled_from(["0", "-1", "9" * 30, "null,", "[],", "{},", "1e999,", "\\", "ic1oc1iw3kw1dw-9", *words])
    for _ in range(data.draw(st.integers(1, 2))):
        words[data.draw(st.integers(0, len(words) - 1))] = data.draw(junk | st.text(max_size=3))
    Path("damaged.txt").write_text(" ".join(words), "utf-8")
    try:
        loaded = load_problems(["damaged.txt"])
        outcome = all(problem.signature for problem in loaded.problems) and loaded.problems + loaded.skipped
    except kp.InvalidArgument as error:
        outcome = str(error).startswith("damaged.txt: ")
    assert outcome
