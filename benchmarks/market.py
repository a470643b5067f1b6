"""The first step of order 1 with sft and the `aka` recipe, beside the figure in AKA's paper.

    python benchmarks/market.py DIR [NAME=VALUE ...]

It trains on the paper's 500 Market-1501 identities and scores the whole test set. It needs a GPU,
and goes on where it was if it is run again. Further settings are for a quick try.
"""

import sys

import lreid_plugins as lp
from lreid_plugins.config.layers import parse_assignment
from lreid_plugins.reporting.published import first_domain_rows


def main() -> None:
    settings = {"data.train_identities": 500, "data.identity_order": "reference"}
    changes = dict(map(parse_assignment, sys.argv[2:]))
    result = lp.run(
        "sft",
        domains=["market1501"],
        recipe="aka",
        settings=settings | changes,
        data_root=sys.argv[1],
        output=None if changes else "runs/market-sft",
        resume=not changes,
    )
    print(
        f"{result.environment['device']}, {result.cost['train_seconds'] / 60:.1f} min",
        changes or "",
    )
    for metric in ("mAP", "rank1"):
        (row,) = (r for r in first_domain_rows("order1", metric) if r[0] == "sft (published)")
        own = 100 * result.matrix.score(1, "market1501", metric)
        print(f"{metric}: {own:.1f}; published {row[2]}")


if __name__ == "__main__":
    main()
