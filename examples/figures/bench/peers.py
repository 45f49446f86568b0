"""What other tools read for the kernels of known length and the others that the rig measures.

Needs CuPy, PyTorch, Triton and cuda-bench. Every tool here launches through CuPy.
"""

import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable

import cupy
import numpy

# CuPy 14 deprecates ExternalStream, but earlier versions have nothing else.
warnings.simplefilter("ignore", DeprecationWarning)

LENGTHS_US = [1, 5, 100]
HERE = pathlib.Path(__file__).resolve().parent
COMMON = HERE.parents[1] / "common"
SPIN = cupy.RawModule(path=str(COMMON / "kernels.ptx")).get_function("spin")


def launch(micros: int, stream: int) -> None:
    SPIN((1,), (1,), (numpy.uint64(micros * 1000),), stream=cupy.cuda.ExternalStream(stream))


def moving(name: str, mib: int) -> Callable[[int], None]:
    """A function that launches a kernel of memory.cu on a stream."""
    kernel = cupy.RawKernel((HERE / "memory.cu").read_text(), name)
    buffers = tuple(cupy.zeros(mib << 18, "float32") for _ in range(2))
    return lambda stream: kernel((mib << 8,), (256,), buffers, stream=cupy.cuda.ExternalStream(stream))


def run_nvbench(kind: str, size: int, arguments: list[str]) -> None:
    from cuda import bench

    work = (lambda stream: launch(size, stream)) if kind == "spin" else moving(kind, size)

    def case(state):
        state.exec(lambda run: work(run.get_stream().addressof()))

    bench.register(case)
    bench.run_all_benchmarks(["nvbench", *arguments])


def nvbench(size: int, kind: str = "spin") -> tuple[float, float]:
    """The cold GPU time with default settings, in a process of its own, as nvbench expects."""
    with tempfile.NamedTemporaryFile(suffix=".json") as out:
        command = [sys.executable, __file__, kind, str(size), "--json", out.name]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        state = json.load(out)["benchmarks"][0]["states"][0]
    found = {s["tag"]: s["data"][0]["value"] for s in state["summaries"] if s.get("data")}
    return float(found["nv/cold/time/gpu/median"]) * 1e6, float(found["nv/cold/walltime"])


def memory() -> None:
    import torch
    from triton import testing

    stream = torch.cuda.current_stream().cuda_stream
    for name in ["copy", "softmax"]:
        for mib in [16, 64]:
            micros, seconds = nvbench(mib, name)
            work = moving(name, mib)
            triton = testing.do_bench(lambda: work(stream), return_mode="median") * 1e3
            cells = f"nvbench {micros:.2f} µs in {seconds:.2f} s, Triton do_bench {triton:.2f} µs"
            print(f"{name} of {mib} MiB: {cells}", flush=True)


def spins() -> None:
    import torch
    from triton import testing

    def work(micros):
        return lambda: launch(micros, torch.cuda.current_stream().cuda_stream)

    def timed(measure):
        def run(micros):
            start = time.perf_counter()
            return measure(work(micros)), time.perf_counter() - start

        return run

    def cupti(call):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(500):
                call()
            torch.cuda.synchronize()
        return statistics.median(e.device_time for e in profile.events() if e.name == "spin")

    tools = {
        "Triton do_bench": timed(lambda f: testing.do_bench(f, return_mode="median") * 1e3),
        "Triton do_bench_cudagraph": timed(
            lambda f: testing.do_bench_cudagraph(f, return_mode="median") * 1e3
        ),
        "nvbench, cold": nvbench,
        "CUPTI, through PyTorch": timed(cupti),
    }
    for name, measure in tools.items():
        cells = ("{} µs: {:.2f} µs in {:.2f} s".format(n, *measure(n)) for n in LENGTHS_US)
        print(f"{name:26}", "   ".join(cells), flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_nvbench(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
    else:
        memory()
        spins()
