import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelproof as kp
from kernelproof_cli.formats import load_problems

MIOPEN = (
    "MIOpenDriver convfp16 -n 8 -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 -t 1"
)
CK = "grouped_conv_fwd 1 1 0 1 1 0 1 2 2 4 8 3 3 2 9 10 2 1 1 2 1 0 0 1"
BENCHDNN = 'g1mb2ic64ih56oc64oh56kh3ph1n"resnet:res2 a"'
LAST = "layout='channels_last'"


def described(*sources):
    return [str(problem.signature).replace("float", "f") for problem in load_problems(sources).problems]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (MIOPEN, "Conv(padding=1) on x f16[8, 64, 56, 56], w f16[64, 64, 3, 3]"),
        ("./bin/MIOpenDriver conv", "Conv() on x f32[100, 3, 32, 32], w f32[32, 3, 3, 3]"),
        (
            "convbfp16 -n 9 -n 1 -c 4 -k 6 -g 2 -u 2 -q 1 -j 3 -b 1 -I NHWC --fil_layout NHWC -O NHWC",
            f"Conv(stride=(2, 1), padding=(0, 1), dilation=(1, 3), groups=2, {LAST}) "
            "on x bf16[1, 32, 32, 4], w bf16[6, 3, 3, 2], bias bf16[6]",
        ),
        (
            r"conv -_ 3 -\! 9 -@ 2 -# 3 '-$' 1 -^ 2 --batchsize 1 # a comment",
            "Conv(stride=(3, 1, 1), padding=(1, 0, 0), dilation=(2, 1, 1)) "
            "on x f32[1, 3, 9, 32, 32], w f32[32, 3, 2, 3, 3]",
        ),
        ("conv -z same -u 2", "Conv(stride=(2, 1), padding=((0, 1), 1)) on x f32[100, 3, 32, 32], w f32[32, 3, 3, 3]"),
        (
            "poolfp16 -M 0 --input 2x3x8x9,216x1x27x3 -y 2 -p 1 -v 2 -u 3 -m avg -F 1",
            f"Pool('avg', window=(2, 3), stride=(2, 3), padding=(1, 0), count_include_pad=False, {LAST}) "
            "on x f16[2, 8, 9, 3]",
        ),
        (
            "pool --input 1x2x5x6x7,NCDHW -Z 2 -s 2 -o 1 -m avg_in",
            "Pool('avg', window=(2, 3, 3), stride=(2, 1, 1), padding=(1, 0, 0)) on x f32[1, 2, 5, 6, 7]",
        ),
        (
            f"ckProfiler {CK}",
            f"Conv(stride=(2, 1), padding=((1, 0), (0, 1)), dilation=(1, 2), groups=2, {LAST}) "
            "on x f16[4, 9, 10, 6], w f16[16, 3, 2, 3]",
        ),
        ("grouped_conv_fwd 0 2 0 1 1 0 1 1 1 2 4 3 3 9 1 1 0 0", "Conv() on x f32[2, 3, 9], w f32[4, 3, 3]"),
        (BENCHDNN, "Conv(padding=1) on x f32[2, 64, 56, 56], w f32[64, 64, 3, 3]"),
        ("oc4_ic2_iw9kw3dw1_n3x3", "Conv(dilation=2) on x f32[2, 2, 9], w f32[4, 2, 3]"),
        ("g2ic4oc4id5kd2", "Conv(groups=2) on x f32[2, 4, 5, 5, 5], w f32[4, 2, 2, 2, 2]"),
        ("ic1oc1iw8ow4kw3sw2", "Conv(stride=2, padding=((0, 1),)) on x f32[2, 1, 8], w f32[1, 1, 3]"),
        ("ic1oc1iw8ow4kw3sw2pw1", "Conv(stride=2, padding=((1, 0),)) on x f32[2, 1, 8], w f32[1, 1, 3]"),
        ("ic1oc1iw8kw1sw2", "Conv(stride=2) on x f32[2, 1, 8], w f32[1, 1, 1]"),
        ("ic1oc1iw9ow3kw3pw0", "Conv() on x f32[2, 1, 5], w f32[1, 1, 3]"),
        ("ic1oc1ih6kh3iw7kw1sw2", "Conv(stride=(1, 2)) on x f32[2, 1, 6, 7], w f32[1, 1, 3, 1]"),
        (
            "./benchdnn --conv --dt=bf16 --dir=FWD_B --mb=3 --stag=axb ic2oc1iw4kw1",
            f"Conv({LAST}) on x bf16[3, 4, 2], w bf16[1, 1, 2], bias bf16[1]",
        ),
    ],
)
def test_a_line_means(line, expected):
    assert described(line) == [expected]


@pytest.mark.parametrize(
    ("line", "runs", "reason"),
    [
        ("conv -F 2", 0, "gradients"),
        ("conv -F 6", 0, "gradients"),
        ("conv -F 0", 1, "gradients"),
        ("conv -F 5", 1, "gradients"),
        ("pool -F 2", 0, "gradients"),
        ("conv -m trans -F 1", 0, "transposed"),
        ("convint8 -F 1", 0, "int8"),
        ("MIOpenDriver bnormfp16 -n 1", 0, "bnormfp16"),
        (CK.replace("fwd 1", "fwd 3"), 0, "int8"),
        (CK.replace("fwd", "bwd_data"), 0, "gradients"),
        (f"--dir=FWD_D,BWD_W {BENCHDNN}", 1, "gradients"),
        (f"--dt=u8:s8:u8 {BENCHDNN} --reset {BENCHDNN}", 1, "u8:s8:u8"),
        (f"--attr-post-ops=relu {BENCHDNN}", 0, "attr-post-ops"),
        (f"--deconv {BENCHDNN}", 0, "transposed"),
    ],
)
def test_what_does_not_run_is_listed(line, runs, reason):
    loaded = load_problems([line])
    [skipped] = loaded.skipped
    assert len(loaded.problems) == runs
    assert reason in skipped.reason


def test_a_command_may_come_without_quotes():
    assert described(BENCHDNN, *MIOPEN.split(), "ckProfiler", *CK.split()) == described(BENCHDNN, MIOPEN, CK)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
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
        (f"{MIOPEN} -Q 1", "'-Q'"),
        (f"{MIOPEN} -u 0", "--conv_stride_h"),
        (f"{MIOPEN} -g 5", "groups"),
        (f"{MIOPEN} -y 99", "spans 99"),
        ("MIOpenDriver convfp61", "convfp16"),
        ("pool --input 3x4", "--input"),
        (CK[:-2], "expected 24 numbers"),
        ("ic3ih8kh3", "the key oc"),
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
    words = data.draw(st.sampled_from([MIOPEN, CK, "--dt=f16 " + BENCHDNN, "pool --input 1x2x8x8,NHWC", document()]))
    words = words.split()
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
