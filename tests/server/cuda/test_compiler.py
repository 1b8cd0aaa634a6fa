import subprocess
import sys

import pytest

import kernelproof as kp
from kernelproof_server.cuda.program import divisor, source
from tests.support.servers import wait_until

PACK = source("conv_pack.cu", WORD="u16", FIRST_RUN=8, SECOND_RUN=0)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    from kernelproof_server.cuda import compiler

    monkeypatch.setenv("KERNELPROOF_CACHE_DIR", str(tmp_path))
    return compiler


@pytest.mark.nvrtc
def test_a_kernel_is_compiled_once_for_each_set_of_defines_and_target(compiler):
    path = compiler.cubin_path(PACK, "sm_80")
    written = path.stat().st_ino
    assert compiler.cubin_path(PACK, "sm_80").stat().st_ino == written
    assert compiler.cubin_path(PACK, "sm_90a") != path
    assert compiler.cubin_path(source("conv_pack.cu", WORD="u16", FIRST_RUN=4, SECOND_RUN=0), "sm_80") != path


@pytest.mark.nvrtc
def test_a_damaged_entry_is_compiled_again(compiler):
    path = compiler.cubin_path(PACK, "sm_80")
    whole = path.read_bytes()
    path.write_bytes(whole[:100] + bytes([whole[100] ^ 1]) + whole[101:])
    assert compiler.cubin_path(PACK, "sm_80").read_bytes() == whole


@pytest.mark.nvrtc
def test_processes_can_fill_one_cache_at_once(compiler, tmp_path):
    script = (
        f"import sys; sys.path[:] = {sys.path!r}\n"
        "from kernelproof_server.cuda.compiler import Source, cubin_path\n"
        f"print(cubin_path({PACK!r}, 'sm_80'))"
    )
    racers = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert {racer.communicate()[0].strip() for racer in racers} == {str(path) for path in tmp_path.iterdir()}


@pytest.mark.nvrtc
def test_a_worker_compiles_what_this_process_would_and_ends_when_idle(compiler, monkeypatch):
    from kernelproof_server.cuda import compile_pool

    here, pool = compiler.compile_cubin(PACK, "sm_80"), compile_pool.CompilePool()
    monkeypatch.setattr(compiler, "_POOL", pool)
    with pool._here:  # as if another thread were compiling
        assert compiler.compile_cubin(PACK, "sm_80") == here
        [first] = pool._idle
        with pytest.raises(kp.DeviceError, match="WORD"):
            compiler.compile_cubin(source("conv_pack.cu"), "sm_80")
        assert first.returncode is not None

        monkeypatch.setattr(compile_pool, "_IDLE_SECONDS", 0)
        assert compiler.compile_cubin(PACK, "sm_80") == here
        wait_until(lambda: not pool._idle)

        monkeypatch.setattr(sys, "executable", "no-such-python")
        assert compiler.compile_cubin(PACK, "sm_80") == here


@pytest.mark.nvrtc
def test_an_unwritable_cache_does_not_fail_the_call(compiler, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNELPROOF_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert (
        compiler.cubin_path(source("conv_pack.cu", WORD="u32", FIRST_RUN=2, SECOND_RUN=0), "sm_75")
        .read_bytes()
        .startswith(b"\x7fELF")
    )


@pytest.mark.nvrtc
def test_a_compile_error_holds_the_log(compiler):
    with pytest.raises(kp.DeviceError, match="WORD"):
        compiler.cubin_path(source("conv_pack.cu"), "sm_80")


@pytest.mark.parametrize("value", [1, 2, 3, 7, 58, 1000003, 2**30 + 1, 2**31 - 1])
def test_a_divisor_divides(value):
    _, multiplier, shift = divisor(value)
    for n in (0, value - 1, value, 2**31 - 1, (2**31 - 1) // value * value - 1):
        assert ((n * (multiplier % 2**32) >> 32) + n) % 2**32 >> shift == n // value
