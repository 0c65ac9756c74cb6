"""Kernels that are not plain Triton: CUDA C++, those that torch.compile generates, and Gluon."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import kernelscope
from kernelscope.engine import checking
from kernelscope.engine.backends import machine
from kernelscope.engine.backends.cuda_cpp import profiling, sanitizer
from kernelscope.engine.common.progress import Monitor

FILES = Path(__file__).parents[1] / "files"
# Each has its edit, its cause, and the comments of the lines that may be blamed.
CUDA_FAULTS = {
    "a load past the last row": ("i < width", "i <= width", "out-of-bounds", ["the squares"]),
    "a load past the gain": ("gain[j]", "gain[j + 1]", "out-of-bounds", ["the product"]),
    "a store past the end": ("width + j]", "width + j + 3]", "out-of-bounds", ["the result"]),
    "a load past shared memory": ("x + step]", "x + 2 * step]", "out-of-bounds", ["the tree"]),
    "a wild store": ("y[(size_t)blockIdx.x", "y[(size_t)blockIdx.x * 40000000", None, ["the result"]),
    "no first barrier": ("__syncthreads();  // all", "// all", "race", ["the first store", "the tree"]),
    "no barrier in the tree": ("__syncthreads();  // one", "// one", "race", ["the tree"]),
    "a sum into fresh memory": ("j] = value", "j] += value", "unwritten", ["the result"]),
    "a loop that skips": ("j += blockDim.x", "j += 2 * blockDim.x", "unwritten", []),
    "a wrong divisor": ("partial[0] / width", "partial[0] / (width - 1)", "scale", []),
}


def planted_cuda(source, old, new):
    text = (FILES / "cuda_norm.py").read_text()
    assert text.count(old) == 1
    return source(text.replace(old, new), head="")


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "kernelscope", *arguments, "--json"], capture_output=True, text=True)
    return json.loads(done.stdout)


@pytest.mark.gpu
@pytest.mark.parametrize("fault", CUDA_FAULTS)
def test_a_fault_in_cuda_fails_and_one_of_memory_at_its_line(source, fault):
    old, new, cause, comments = CUDA_FAULTS[fault]
    found = command("check", planted_cuda(source, old, new))
    # An access that the GPU itself refuses ends the run.
    first = (
        found["findings"][0] if found["verdict"] == "fail" else {"cause": cause, "location": found["error_location"]}
    )
    assert found["verdict"] == "fail" or found["error_kind"] == "illegal-access", found["summary"]
    assert first["cause"] == cause, (found["findings"], found["experiments"])
    if comments and sanitizer.program():
        assert first["location"]["code"].rpartition("// ")[2] in comments, (found["summary"], found["experiments"])


@pytest.mark.gpu
def test_cuda_launches_are_listed_with_their_source(check):
    report = check(str(FILES / "cuda_norm.py"))
    (launch,) = report.run.implementations["ModelNew"].launches
    assert (report.verdict, str(launch), launch.language) == ("pass", "normalise, grid 200, block 1024", "CUDA C++")
    assert "__global__" in launch.location.code and launch.location.file in report.run.sources


@pytest.mark.gpu
def test_an_error_of_nvrtc_points_at_the_users_line(source):
    found = command("check", planted_cuda(source, "gain[j]", "gian[j]"))
    assert found["error_kind"] == "compile" and '"gian" is undefined' in found["summary"]
    assert found["error_location"]["code"].endswith("// the product")


@pytest.mark.slow
def test_a_build_is_progress_with_its_own_limit_and_its_error_has_the_users_line(model, engines, tmp_path, monkeypatch):
    from kernelscope.schema.case import Case
    from kernelscope.schema.errors import RunError

    more = f'''
        from torch.utils.cpp_extension import load_inline
        SOURCE = """
        int first(int x) {{
            return x + 1;
        }}
        int second(int y) {{
            return x + 1;
        }}
        """
        load_inline("broken", SOURCE, no_implicit_headers=True, build_directory={str(tmp_path)!r})
    '''
    path, seen = model("return x", "return x", more=more), []
    with pytest.raises(RunError) as raised:
        engines.run(Case(path), on_progress=seen.append)
    error = raised.value.info
    assert (error.kind, Path(path).read_text().splitlines()[error.location.line - 2].strip()) == (
        "compile",
        "int second(int y) {",
    )
    assert (
        "was not declared" in error.message
        and max(each.limit for each in seen if each.text == "Compiling broken") >= 600
    )


def test_the_usual_limit_starts_anew_after_a_build():
    monitor = Monitor((seen := []).append)
    monitor.note("Loading")
    with monitor.compiling("it"):
        pass
    assert [(each.timed, bool(each.limit)) for each in seen[1:]] == [
        (False, False),
        (True, True),
        (False, False),
        (True, False),
    ]


def test_memory_that_an_op_allocates_inside_is_filled_and_guarded_too(normal):
    library = torch.library.Library("guarded_inside", "DEF")
    library.define("doubled(Tensor x, int rows) -> Tensor")

    def doubled(x, rows):
        y = torch.empty(x.shape, device=x.device)
        y[:rows] = 2 * x[:rows]
        return y

    library.impl("doubled", doubled, "CompositeExplicitAutograd")
    reports = [
        kernelscope.check(
            lambda x: 2 * x, lambda x, rows=rows: torch.ops.guarded_inside.doubled(x, rows), normal(8, 5), explain=0
        )
        for rows in (8, 6)
    ]
    assert reports[0] and reports[1].summary.startswith("10 of 40 elements of out were never written")


@pytest.mark.parametrize("place", ["normalise+0x2a0 in default_program:{}", "0x2a0 in /a/default_program:{}:normalise"])
def test_the_sanitizers_report_becomes_one_finding_for_each_line(place):
    file = FILES / "cuda_norm.py"
    compiled = file.read_text().split('r"""')[1].split('"""')[0]
    stray = f"""Invalid __global__ read of size 4 bytes
    at {place.format(17)}
    by thread (75,0,0) in block (3,0,0)
    Access to 0x7f0000001130 is out of bounds
    and is 1 bytes after the nearest allocation at 0x7f0000000000 of size 4,400 bytes
"""
    log = f"""COMPUTE-SANITIZER
{stray}{stray}Uninitialized __global__ memory read of size 4 bytes
    at {place.format(17)}
Error: Race reported between Write access at {place.format(8)}
    and Read access at {place.format(12)} [508 hazards]
Uninitialized __global__ memory read of size 4 bytes
    at void at::native::fill<float>(float *)+0x90
ERROR SUMMARY: 5 errors"""
    found = sanitizer.findings_in("\n".join(f"========= {each}" for each in log.splitlines()), [compiled], [str(file)])
    assert [(each.cause, each.location.code.rpartition("// ")[2]) for each in found] == [
        ("out-of-bounds", "the product"),
        ("race", "the first store"),
    ]
    assert "Thread (75,0,0) of block (3,0,0) reads 4 bytes of global memory" in found[0].summary
    assert found[1].summary.endswith(f"on line {found[1].location.line + 4}.")


def test_a_profile_gives_grids_and_tells_pytorchs_kernels_apart():
    def kernel(name, at, op):
        return {
            "cat": "kernel",
            "name": name,
            "ts": at,
            "args": {"External id": op, "grid": [4, 2, 1], "block": [32, 1, 1]},
        }

    events = [{"name": "aten::mm", "args": {"External id": 7}}, kernel("gemm", 2, 7)]
    events.append(kernel("void (anonymous namespace)::tiles::scale<float, 4>(float*, int)", 1, 0))
    assert profiling.launches_in(events) == [("scale", (4, 2), (32,), False), ("gemm", (4, 2), (32,), True)]


@pytest.mark.slow
def test_the_first_generated_kernel_that_goes_wrong_is_named(normal):
    def reference(x, w, factor=2.0):
        return (((x.sin() @ w).cos() * factor).exp() @ w).tanh()

    report = kernelscope.check(
        reference, torch.compile(lambda x, w: reference(x, w, 2.5)), normal(32, 64), normal(64, 64) / 8, explain=60
    )
    found = report.to_dict()
    launches, (suspect,) = found["launches"], found["suspects"]
    assert [each["language"] for each in launches] == ["Inductor"] * 3 and "cos" in launches[1]["kernel"]
    assert suspect["code"].startswith(launches[1]["kernel"]) and "kernel 2 of 3" in suspect["reason"]
    assert suspect["file"] in report._run.info.sources


@pytest.mark.gpu
@pytest.mark.parametrize("backward", [False, True])
def test_cuda_graphs_pass_and_fail_as_other_code_does(normal, backward):
    def graphed(factor):
        return torch.compile(lambda x: (x * factor).sin() + 1, mode="reduce-overhead")

    reports = [
        kernelscope.check(lambda x: (x * 2).sin() + 1, graphed(each), normal(64, 64), backward=backward, explain=5)
        for each in (2, 2.01)
    ]
    assert [each.verdict for each in reports] == ["pass", "fail"], str(reports[0]) + str(reports[1])


@pytest.mark.gpu
@pytest.mark.parametrize("then", [lambda y, x: y, torch.add], ids=["returned", "used"])
def test_a_result_that_arrives_by_dlpack_says_nothing_of_logic(normal, then):
    def imported(tensor):
        return torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor))

    def reference(x):
        return then(x.sin(), x)

    def candidate(x):
        return then(imported(x.sin()), x)

    x, table = normal(8, 64), imported(normal(64))
    found = kernelscope.check(reference, candidate, x).to_dict()
    assert (found["verdict"], found["logic"]) == ("pass", "unknown") and "outside PyTorch" in found["logic_reason"]
    assert "there is no truth" in str(kernelscope.check(candidate, reference, x))
    assert kernelscope.check(lambda x: x * table, lambda x: table * x, x).to_dict()["logic"] == "same"


@pytest.mark.gpu
def test_gluon_is_judged_and_listed(model, check):
    more = """
        from triton.experimental import gluon
        from triton.experimental.gluon import language as gl
        @gluon.jit
        def double(x, y):
            at = gl.arange(0, 128, layout=gl.BlockedLayout([1], [32], [4], [0]))
            gl.store(y + at, gl.load(x + at) * 2)
    """
    report = check(
        model("return 2 * x", "y = torch.empty_like(x); double[(1,)](x, y); return y", "torch.randn(128)", more=more)
    )
    assert report.verdict == "pass" and report.run.implementations["ModelNew"].launches[0].kernel == "double"


def test_a_caller_on_another_accelerator_keeps_its_compiler(monkeypatch):
    import triton

    if machine.describe().has_gpu or triton.knobs.runtime.interpret:
        pytest.skip("needs a machine on which only the engine chooses the interpreter")
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    seen = []
    for callers_own in (True, False):
        with checking.engine_scope(callers_own=callers_own):
            seen.append(triton.knobs.runtime.interpret)
    assert seen == [False, True]
