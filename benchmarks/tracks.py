"""How much of the gain from true labels scatter gets from tracks alone.

    python benchmarks/tracks.py DIR [--validation]

One of compact's seen domains gives only tracks, after the other two were learned with labels.
The tracks are made from the true labels: all of a person's images in one camera. Broken ones are
cut into pieces of three images, of which 5% take a stranger's image. No frame numbers are given.
"""

import random
import sys
from collections import Counter, defaultdict
from dataclasses import replace

import lreid_plugins as lp


def as_tracks(domain: lp.Domain, broken: bool) -> lp.Domain:
    records, seen, pieces = sorted(domain.train), Counter(), defaultdict(list)
    for record in records:
        track = record.camera, record.identity
        pieces[*track, seen[track] // 3 * broken].append(record)
        seen[track] += 1
    draw, keys = random.Random(0), list(pieces)
    for key in draw.sample(keys, len(keys) // 20 * broken):
        others = [k for k in keys if k[0] == key[0] and k[1] != key[1] and len(pieces[k]) > 1]
        pieces[key].append(pieces[draw.choice(others)].pop())
    draw.shuffle(keys)  # A track's number must say nothing of its person.
    train = [(r.path, n, r.camera, n) for n, key in enumerate(keys) for r in pieces[key]]
    return replace(domain, train=train, tracks={})


def main() -> None:
    validation = "--validation" in sys.argv
    whole = lp.create_benchmark("compact", sys.argv[1], validation_identities=100 * validation)
    domains = {experience.name: experience.domain for experience in whole.train_stream}
    print("domain,tracks,nothing,from tracks,true labels,share of the gap")
    for name, broken in (("cuhk01", False), ("market1501", True)):
        others = [domain for domain in domains.values() if domain.name != name]
        scores, start = [], None
        for site in (None, as_tracks(domains[name], broken), domains[name]):
            benchmark = lp.make_benchmark([*others, site or domains[name]])
            model, method = lp.create_model(recipe="compact"), lp.create_strategy("scatter")
            trainer = lp.ReIDTrainer(model=model, plugins=[method], recipe="compact")
            if start:
                trainer.load_state_dict(start)
            trainer.train(benchmark.train_stream[2:] if site else benchmark.train_stream[:2])
            start = start or trainer.state_dict()
            found = trainer.eval(benchmark.streams["validation" if validation else "test"][2])
            scores.append(100 * next(v for k, v in found.items() if k.startswith("mAP_Exp")))
        share = (scores[1] - scores[0]) / (scores[2] - scores[0])
        cells = [name, "broken" if broken else "whole", *(f"{score:.1f}" for score in scores)]
        print(*cells, f"{share:.0%}", sep=",", flush=True)


if __name__ == "__main__":
    main()
