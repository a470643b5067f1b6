"""Peak memory and time of re-ranking at Market-1501's size, beside torchreid's."""

from typing import Any

import torch
from measuring import MARKET, generated_features, in_fresh_process, measured
from torchreid import metrics, utils

from lreid_plugins.evaluation.reranking import reranked_rows
from lreid_plugins.evaluation.retrieval import Labels, score_rows


def rerank(ours: bool) -> tuple[float, float, float]:
    query, gallery, *labels = generated_features(*MARKET)
    q, g = torch.from_numpy(query), torch.from_numpy(gallery)

    def rows() -> Any:
        if ours:
            return reranked_rows(torch.cat([q, g]).numpy(), len(q), "cosine")
        pairs = (q, g), (q, q), (g, g)
        return utils.re_ranking(
            *(metrics.compute_distance_matrix(*p, "cosine").numpy() for p in pairs)
        )

    return measured(lambda: score_rows(rows(), Labels(*labels), 20).mAP)


def main() -> None:
    for name in ("lreid_plugins", "torchreid"):
        score, seconds, memory = in_fresh_process(rerank, name == "lreid_plugins")
        print(f"{name:14} mAP {score:.5f}, {seconds:4.0f} s, {memory:5.0f} MiB beyond the features")


if __name__ == "__main__":
    main()
