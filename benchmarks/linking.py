"""A track site at real sizes. The goals: 10,000 crops in 2 minutes, and 50,000 tracks in 2 GiB.

    python benchmarks/linking.py crops
    python benchmarks/linking.py tracks

`crops` times a whole command on generated JPEGs. `tracks` links random descriptors of ResNet-18's
width, four to a track in two cameras, and gives the process's peak memory.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from measuring import timed, write_jpegs

import lreid_plugins as lp
from lreid_plugins.tracks.linking import link_site

TRACKS, WIDTH = 50_000, 2560


def crops() -> None:
    with tempfile.TemporaryDirectory() as folder:
        site = write_jpegs("demo-plaza", Path(folder, "site"), 1112)
        paths = [path.relative_to(site) for path in sorted(site.rglob("*.jpg"))]
        rows = [f"{path},{path.parts[1]},{path.parts[0]}\n" for path in paths]
        (site / "manifest.csv").write_text("".join(["path,camera,tracklet\n", *rows]))
        command = [sys.executable, "-m", "lreid_plugins", "--strategy=scatter"]
        command += ["--domain", site, "--output", Path(folder, "run")]
        _, seconds = timed(lambda: subprocess.run(command, check=True, capture_output=True))
        learning = lp.load_result(Path(folder, "run")).cost["train_seconds"]
        print(f"{len(paths):,} crops: {seconds:.0f} s, of which {learning:.0f} s are learning")


def tracks() -> None:
    lp.create_model(recipe="compact")  # So that the libraries' own memory counts.
    records = [(n, n // 4, n // 4 % 2, n // 4) for n in range(4 * TRACKS)]
    site = lp.Domain("site", records, root=Path(), tracks={})
    _, seconds = timed(lambda: link_site(site, lambda places: torch.randn(len(places), WIDTH)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{TRACKS:,} tracks: {seconds:.0f} s, and a peak of {peak:.2f} GiB")


def main() -> None:
    {"crops": crops, "tracks": tracks}[sys.argv[1]]()


if __name__ == "__main__":
    main()
