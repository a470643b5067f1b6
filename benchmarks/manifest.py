"""Time and memory of indexing a manifest. The goal: a million rows in 30 s and 1 GiB, linearly."""

import tempfile
from pathlib import Path

from measuring import in_fresh_process, measured

import lreid_plugins as lp

ROWS = 250_000, 500_000, 1_000_000


def index(path: Path) -> tuple[int, float, float]:
    domain, seconds, memory = measured(lambda: lp.Domain.from_csv(path))
    return len(domain.train) + len(domain.test), seconds, memory


def main() -> None:
    for rows in ROWS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "site.csv")
            with path.open("w") as file:
                file.write("path,person,camera,tracklet\n")
                for row in range(rows):
                    person, camera, tracklet = row // 20, row // 5 % 12, row // 5
                    file.write(
                        f"crops/{person:06}/frame_{row:08}.jpg,{person},c{camera},{tracklet}\n"
                    )
            found, seconds, memory = in_fresh_process(index, path)
        print(f"{found:>9,} rows: {seconds:5.1f} s, {memory:4.0f} MiB")


if __name__ == "__main__":
    main()
