"""Scoring from generated features: time beside the bare product and torchreid, and memory."""

import argparse

import torch
from measuring import MARKET, MSMT17, generated_features, in_fresh_process, measured, timed
from torchreid import metrics

from lreid_plugins import evaluate_retrieval

REPEATS = 5


def speed() -> None:
    query, gallery, *labels = generated_features(*MARKET)
    q, g = torch.from_numpy(query), torch.from_numpy(gallery)
    work = {
        "evaluate_retrieval": lambda: evaluate_retrieval(query, gallery, *labels),
        "NumPy's product": lambda: query @ gallery.T,
        "torch's product": lambda: q @ g.T,
    }
    rounds = [{name: timed(call)[1] for name, call in work.items()} for _ in range(REPEATS)]
    best = {name: min(times[name] for times in rounds) for name in work}

    def theirs() -> float:
        distances = metrics.compute_distance_matrix(q, g, "cosine").numpy()
        return metrics.evaluate_rank(distances, *labels)[1]

    # Only upstream's torchreid has the Cython ranking, and only where it was built.
    ranking = "Cython" if metrics.rank.IS_CYTHON_AVAI else "Python"
    their_score, best[f"torchreid, {ranking} ranking"] = timed(theirs)
    for name, seconds in best.items():
        print(f"{name:26} {seconds:7.2f} s, {seconds / best['evaluate_retrieval']:6.2f} × ours")
    print(f"mAP {evaluate_retrieval(query, gallery, *labels).mAP:.6f}; torchreid {their_score:.6f}")


def memory(queries: int) -> tuple[float, float, float]:
    arguments = generated_features(queries, *MSMT17[1:])
    return measured(lambda: evaluate_retrieval(*arguments).mAP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "memory"])
    only = parser.parse_args().only
    if only != "memory":
        speed()
    for queries in (MSMT17[0], 10 * MSMT17[0]) if only != "speed" else ():
        _, seconds, extra = in_fresh_process(memory, queries)
        print(f"{queries:,} × {MSMT17[1]:,}: {seconds:.0f} s, {extra:.0f} MiB beyond the features")


if __name__ == "__main__":
    main()
