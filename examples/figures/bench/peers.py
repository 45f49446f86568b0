"""What other tools read for the kernels of known length and the sums that the rig measures.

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

import cupy
import numpy

# CuPy 14 deprecates ExternalStream, but earlier versions have nothing else.
warnings.simplefilter("ignore", DeprecationWarning)

LENGTHS_US = [1, 5, 100]
SUMS_MIB = [1, 16, 128]
COMMON = pathlib.Path(__file__).parents[2] / "common"
SPIN = cupy.RawModule(path=str(COMMON / "kernels.ptx")).get_function("spin")


def launch(micros, stream):
    SPIN((1,), (1,), (numpy.uint64(micros * 1000),), stream=cupy.cuda.ExternalStream(stream))


def summing(mib):
    """A function that launches the suite example's `vector` variant, in blocks of 256."""
    kernel = cupy.RawKernel((COMMON / "sums.cu").read_text(), "vector")
    x, total = cupy.zeros(mib << 18, "float32"), cupy.zeros(1, "float32")
    device = cupy.cuda.Device().attributes
    resident = device["MultiProcessorCount"] * device["MaxThreadsPerMultiProcessor"]
    grid, arguments = (min(x.size // 4, resident) // 256,), (x, numpy.uint64(x.size), total)
    return lambda stream: kernel(grid, (256,), arguments, stream=cupy.cuda.ExternalStream(stream))


def run_nvbench(kind, size, arguments):
    from cuda import bench

    work = summing(size) if kind == "sum" else lambda stream: launch(size, stream)

    def case(state):
        state.exec(lambda run: work(run.get_stream().addressof()))

    bench.register(case)
    bench.run_all_benchmarks(["nvbench", *arguments])


def nvbench(size, kind="spin"):
    """The cold GPU time with default settings, in a process of its own, as nvbench expects."""
    with tempfile.NamedTemporaryFile(suffix=".json") as out:
        command = [sys.executable, __file__, kind, str(size), "--json", out.name]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        state = json.load(out)["benchmarks"][0]["states"][0]
    found = {s["tag"]: s["data"][0]["value"] for s in state["summaries"] if s.get("data")}
    return float(found["nv/cold/time/gpu/median"]) * 1e6, float(found["nv/cold/walltime"])


def sums():
    for mib in SUMS_MIB:
        micros, seconds = nvbench(mib, "sum")
        print(f"nvbench, a sum of {mib} MiB: {micros:.2f} µs in {seconds:.2f} s", flush=True)


def spins():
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
        sums()
        spins()
