"""Telling whether two runs were set up alike, whichever releases stored them."""

from collections.abc import Sequence
from typing import Any

from lreid_plugins.config.layers import flatten
from lreid_plugins.config.settings import setting_terms
from lreid_plugins.config.terms import Terms
from lreid_plugins.store.records import RunRecord, Setup


def deciding(setup: Setup, peers: Sequence[Setup] = (), *, filing: bool = False) -> dict[str, Any]:
    """What decides a run's scores, as flat names. Paths and names of recipes do not.

    An option that only its `peers` know gets the value that they say its absence means. For
    `filing`, what was added since format 1 is left out while it has that value, so that the names
    of stored trials and first steps stay the same.
    """
    terms = setting_terms() | {k: v for each in (setup, *peers) for k, v in each.terms.items()}
    values = setup.parsed_settings().dotted()
    for method, options in setup.options.items():
        values |= {k: v.absent for k, v in terms.items() if k.startswith(f"{method}.")}
        values |= {f"{method}.{name}": value for name, value in options.items()}
        values[f"revision of {method}"] = setup.revisions.get(method, 1)
        terms[f"revision of {method}"] = Terms.of(1, absent=1)
    known = ((name, value, terms.get(name, Terms())) for name, value in values.items())
    return {
        "strategy": "+".join(setup.options),
        "starting weights": setup.weights,
        "domains": list(setup.domains),
        **flatten({k: v for k, v, t in known if (t.is_filed(v) if filing else t.affects_scores)}),
        **{f"data of {name}": facts.fingerprint for name, facts in setup.domains.items()},
        **{f"settings on {name}": own for name, own in setup.step_settings.items()},
        **{f"source of {name}": source for name, source in setup.sources.items()},
    }


def changes(record: RunRecord, setup: Setup, seed: int, **more: tuple[Any, Any]) -> list[str]:
    """How a setup, and `more` pairs, differ from a stored run's. Changed code is judged apart."""

    def compared(own: Setup, side: int) -> dict[str, Any]:
        plain = own.model_copy(update={"sources": {}, "revisions": {}})
        pairs = {"seed": (record.seed, seed), **more}
        values = deciding(plain, [record.setup, setup]) | {"from plugins": sorted(own.sources)}
        return values | {name: pair[side] for name, pair in pairs.items()}

    stored, asked = compared(record.setup, 0), compared(setup, 1)
    return [
        f"{name}: {stored.get(name, 'unset')} in the run, {asked.get(name, 'unset')} now"
        for name in stored | asked
        if stored.get(name) != asked.get(name)
    ]
