"""What other tools read for the kernels of known length that `main.rs` measures.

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
PTX = pathlib.Path(__file__).parents[1] / "common" / "kernels.ptx"
SPIN = cupy.RawModule(path=str(PTX)).get_function("spin")


def launch(micros, stream):
    SPIN((1,), (1,), (numpy.uint64(micros * 1000),), stream=cupy.cuda.ExternalStream(stream))


def run_nvbench(micros, arguments):
    from cuda import bench

    def spin(state):
        state.exec(lambda run: launch(micros, run.get_stream().addressof()))

    bench.register(spin)
    bench.run_all_benchmarks(["nvbench", *arguments])


def nvbench(micros):
    """The cold GPU time with default settings, in a process of its own, as nvbench expects."""
    with tempfile.NamedTemporaryFile(suffix=".json") as out:
        command = [sys.executable, __file__, str(micros), "--json", out.name]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        state = json.load(out)["benchmarks"][0]["states"][0]
    found = {s["tag"]: s["data"][0]["value"] for s in state["summaries"] if s.get("data")}
    return float(found["nv/cold/time/gpu/median"]) * 1e6, float(found["nv/cold/walltime"])


def main():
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
        run_nvbench(int(sys.argv[1]), sys.argv[2:])
    else:
        main()
