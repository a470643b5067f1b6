"""How long scatter takes. The goals, on two cores: `compact` in 2 minutes, a new site in 30 s.

    python benchmarks/scatter.py DIR

The run is timed as a whole command. The site has 2,007 generated images to learn from. It is added
to that run by `extend`, which also scores every domain.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import timed, write_jpegs

import lreid_plugins as lp

PEOPLE = 446
"""Half of them are for training, with nine images each."""


def main() -> None:
    data = sys.argv[1]
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        command = [sys.executable, "-m", "lreid_plugins", "--strategy", "scatter"]
        command += ["--benchmark", "compact", "--data-root", data, "--output", str(run)]
        _, seconds = timed(lambda: subprocess.run(command, check=True, capture_output=True))
        print(f"The run on compact: {seconds:.0f} s")

        site = write_jpegs("demo-plaza", Path(folder, "site"), PEOPLE)
        before = lp.load_result(run).cost["train_seconds"]
        extend = lp.extend  # Its imports are start-up.
        result, seconds = timed(lambda: extend(run, site, data_root=data))
        learning = result.cost["train_seconds"] - before
        print(f"Adding a site: {seconds:.0f} s, of which {learning:.0f} s are learning")


if __name__ == "__main__":
    main()
