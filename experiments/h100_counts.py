"""Compile the training loop for an H100, with no GPU, and count what one step asks of it. See docs/benchmark.md.

The work is the benchmark's: 100 agents at the preset `paper`. Nothing is autotuned, and nothing is timed.
"""

import math
import os
import re
from collections import Counter
from importlib.util import find_spec

(TOOLKIT,) = find_spec("nvidia.cuda_nvcc").submodule_search_locations
os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
os.environ["XLA_FLAGS"] = f"--xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir={TOOLKIT} {os.getenv('XLA_FLAGS', '')}"

import jax  # noqa: E402
from jax.experimental.topologies import get_topology_desc  # noqa: E402

from experiments.measure import save  # noqa: E402
from rcai import devices  # noqa: E402
from rcai.learning.learners.rsac import RSAC  # noqa: E402
from rcai.tasks import load_task  # noqa: E402
from rcai.training import program  # noqa: E402
from rcai.training.defaults import resolve  # noqa: E402

H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_978_434_048,
    "memory_bandwidth": 3_352_320_000_000,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
NO_KERNEL = {"bitcast", "constant", "get-tuple-element", "parameter", "tuple"}
INSTRUCTION = re.compile(r"%(?P<name>\S+) = (?P<type>.+?) (?P<operation>[a-z-]+)\((?P<operands>[^)]*)\)(?P<rest>.*)")


def h100():
    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    config = f'platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }} gpu_device_info {{ {fields} }}'
    jax.devices()  # JAX finds its plugins on first use
    return get_topology_desc("h100", "cuda", topology="1x1x1", target_config=config).devices[0]


def computations(hlo):
    """Each computation's instructions."""
    blocks = (block.strip().splitlines() for block in hlo.split("\n}"))
    found = {}
    for lines in blocks:
        for header in (line for line in lines if line.endswith("{") and not line.startswith(" ")):
            found[re.search(r"%(\S+)", header)[1]] = [match for line in lines if (match := INSTRUCTION.search(line))]
    return found


def bytes_of(type, buffer_rows):
    """Of every array in an HLO type but the replay buffer, of which a step touches few rows."""
    total = 0
    for element, shape in re.findall(r"([a-z]+\d*)\[(.*?)\]", type):
        sizes = [int(size) for size in shape.split(",") if size]
        bits = 8 if element == "pred" else int(re.search(r"\d+", element)[0])
        total += math.prod(sizes) * bits // 8 * (buffer_rows not in sizes)
    return total


def tally(module, name, buffer_rows):
    """One pass through a computation. A branch, or a loop of unknown length, makes the GPU wait for the host."""
    size = {each["name"]: bytes_of(each["type"], buffer_rows) for each in module[name]}
    total = Counter()
    for each in module[name]:
        if each["operation"] in ("while", "conditional"):
            inner = [called for called in re.findall(r"%([\w.-]+)", each["rest"]) if called in module]
            total += max((tally(module, called, buffer_rows) for called in inner), key=lambda each: each["bytes"])
            total["waits"] += "known_trip_count" not in each["rest"]
        elif each["operation"] == "copy":  # of the buffer too, it moves every row
            total += Counter(kernels=1, bytes=2 * bytes_of(each["type"], None))
        elif each["operation"] not in NO_KERNEL:
            arrays = [each["name"], *re.findall(r"%([\w.-]+)", each["operands"])]
            total += Counter(kernels=1, bytes=sum(size[array] for array in arrays))
    return total


def compiled_loop(device, **options):
    settings, _ = resolve({"preset": "paper"} | options)
    trainer, inputs = program.build(RSAC, settings, load_task(settings.record()))
    lowered = program.lower_advance(program.Signature.of(trainer, inputs), device, 100)
    return lowered.compile(devices.compiler_options(device)).as_text(), trainer.learner.settings.buffer_size


def counts(hlo, buffer_rows):
    """Of the body of the loop that moves the most."""
    module = computations(hlo)
    loops = [each["rest"] for body in module.values() for each in body if each["operation"] == "while"]
    step, loop = max(
        ((tally(module, re.search(r"body=%([\w.-]+)", loop)[1], buffer_rows), loop) for loop in loops),
        key=lambda pair: pair[0]["bytes"],
    )
    waits = step["waits"] + ("known_trip_count" not in loop)
    return {"kernels": step["kernels"], "gigabytes": step["bytes"] / 1e9, "waits_for_the_host": waits}


if __name__ == "__main__":
    precisions = ("float32", "tensorfloat32", "bfloat16")
    save("h100-counts", [{"precision": p} | counts(*compiled_loop(h100(), precision=p)) for p in precisions])
