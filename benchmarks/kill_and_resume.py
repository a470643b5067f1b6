"""Kill the demo with SIGKILL at 20 moments, and compare its end with an unbroken run's.

Every other kill waits until a checkpoint is being written. The rest come after a random delay.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lreid_plugins as lp

KILLS = 20
BEING_WRITTEN = "killed/checkpoints/.*.partial"
FLAGS = ["--strategy=aka", "--set=train.epochs=12", "--set=train.steps_per_epoch=15", "--resume"]


def start(output: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "lreid_plugins", *FLAGS, f"--output={output}"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def main(folder: Path) -> bool:
    rng, killed, in_write = random.Random(0), 0, 0
    start(folder / "unbroken").communicate()
    for kill in range(KILLS):
        with start(folder / "killed") as process:
            assert process.stderr is not None
            next(
                (line for line in process.stderr if b"folder is" in line or b"Going on" in line),
                None,
            )
            time.sleep(rng.uniform(0, 3))
            while kill % 2 and process.poll() is None and not any(folder.glob(BEING_WRITTEN)):
                pass
            process.kill()
        killed += process.returncode < 0
        in_write += any(folder.glob(BEING_WRITTEN))
    start(folder / "killed").communicate()
    same = lp.load_result(folder / "killed").matrix == lp.load_result(folder / "unbroken").matrix
    print(f"{killed} kills, {in_write} inside a write. Same scores and weights: {same}")
    return same and killed == KILLS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
