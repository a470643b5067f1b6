"""Embedding one crop in a fresh process, beside importing timm and making one forward pass.

    python benchmarks/loading.py MODEL

MODEL is a folder of `export --model`, on a ResNet-18. The goal is at most 1.3 times the peer's time
and memory.
"""

import os
import statistics
import subprocess
import sys
import time

TURNS = 5
PROGRAMS = {
    "timm": "import timm, torch; timm.create_model('resnet18').eval()(torch.rand(1, 3, 128, 64))",
    "ours": "import sys, torch, lreid_plugins as lp\n"
    "lp.Embedder(sys.argv[1])(torch.rand(3, 128, 64))",
}


def cost(program: str) -> tuple[float, float]:
    """Seconds, and the peak in MiB. Linux only."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", program, sys.argv[1]])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {program}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**10


def main() -> None:
    turns = [{name: cost(program) for name, program in PROGRAMS.items()} for _ in range(TURNS)]
    for place, unit in enumerate(("s", "MiB")):
        peer, ours = (statistics.median(turn[name][place] for turn in turns) for name in PROGRAMS)
        print(f"timm {peer:.1f} {unit}, ours {ours:.1f} {unit}: {ours / peer:.2f} times")


if __name__ == "__main__":
    main()
