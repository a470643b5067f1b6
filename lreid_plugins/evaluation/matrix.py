"""The score matrix, steps by domains: the source of every metric, table and plot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

Cell = dict[str, Any] | None
NOT_METRICS = ("cmc", "queries", "skipped_queries")


@dataclass
class Row:
    """The scores of one step's model. A domain that could not be scored has None."""

    trained_on: str | None = None
    scores: dict[str, Cell] = field(default_factory=dict)
    unseen_pooled: Cell = None
    validation: dict[str, Cell] = field(default_factory=dict)
    model: str | None = None
    """A digest of the weights that were scored."""
    stored: dict[str, Cell] = field(default_factory=dict)
    """The earlier domains, against the galleries of their own steps, upgraded."""
    before_purge: list["Row"] = field(default_factory=list)
    """The rows of the models that this step had before each purge changed it, oldest first."""

    def to_dict(self) -> dict[str, Any]:
        content = vars(self) | {"before_purge": [row.to_dict() for row in self.before_purge]}
        optional = ("stored", "before_purge")
        return {key: value for key, value in content.items() if value or key not in optional}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Row":
        earlier = list(map(cls.from_dict, content.get("before_purge", ())))
        return replace(cls(**content), before_purge=earlier)


def _mean(values: Iterable[float | None]) -> float | None:
    """None if any value is: a mean over fewer domains would be another quantity."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return sum(known) / len(known) if known and len(known) == len(listed) else None


def _minus(left: float | None, right: float | None) -> float | None:
    return None if left is None or right is None else left - right


def _best(values: Sequence[float | None], sign: int = 1) -> float | None:
    known = [sign * value for value in values if value is not None]
    return sign * max(known) if known and len(known) == len(values) else None


@dataclass
class ScoreMatrix:
    """Step 0 is the untrained model. Step t has trained on `seen[t - 1]`, or jointly on all."""

    seen: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    rows: dict[int, Row] = field(default_factory=dict)
    joint: bool = False

    @property
    def steps(self) -> int:
        return max(self.rows, default=0)

    @property
    def stages(self) -> list[list[str]]:
        """The domains that each planned step learns."""
        return [self.seen] if self.joint else [[name] for name in self.seen]

    @property
    def is_sequence(self) -> bool:
        return len(self.stages) == len(self.seen)

    def learned_by(self, step: int) -> list[str]:
        return [name for stage in self.stages[:step] for name in stage]

    def as_learned(self) -> "ScoreMatrix":
        """With the scores of the models as they were before any purge."""
        rows = {step: (row.before_purge or [row])[0] for step, row in self.rows.items()}
        return replace(self, rows=rows)

    def begin_row(self, step: int, domains: Sequence[str]) -> None:
        """The step has learned these domains, which take their place in the order."""
        self.rows[step], self.joint = Row("+".join(domains)), len(domains) > 1
        for place, domain in enumerate(domains, start=step - 1):
            if domain not in self.seen[:place]:
                self.seen = [name for name in self.seen if name != domain]
                self.seen.insert(place, domain)

    @property
    def metrics(self) -> list[str]:
        cells = (cell for row in self.rows.values() for cell in row.scores.values() if cell)
        return list(dict.fromkeys(name for c in cells for name in c if name not in NOT_METRICS))

    def score(self, step: int, domain: str, metric: str = "mAP") -> float | None:
        return (self.rows.get(step, Row()).scores.get(domain) or {}).get(metric)

    def seen_stored(self, metric: str = "mAP") -> float | None:
        """s̄ after the last step, if no gallery is indexed again after its own step."""
        row, earlier = self.rows.get(self.steps, Row()), self.learned_by(max(0, self.steps - 1))
        cells = {**row.scores, **{name: row.stored.get(name) for name in earlier}}
        return _mean((cells.get(name) or {}).get(metric) for name in self.learned_by(self.steps))

    def summary(self, metric: str = "mAP", step: int | None = None) -> dict[str, float | None]:
        """The lifelong metrics after a step (default: the last). What is undefined is None."""
        last = self.steps if step is None else step

        def at(step: int, domain: str) -> float | None:
            return self.score(step, domain, metric)

        def since(first: int, domain: str, until: int) -> list[float | None]:
            return [at(t, domain) for t in range(first, until + 1)]

        learned = self.learned_by(last)
        sequence = [] if self.joint else list(enumerate(learned, start=1))
        first = since(1, learned[0], last) if sequence else []
        return {
            "seen": _mean(at(last, name) for name in learned),
            "unseen": _mean(at(last, name) for name in self.unseen),
            "unseen_pooled": (self.rows.get(last, Row()).unseen_pooled or {}).get(metric),
            "delta": _minus(_best(first), _best(first, sign=-1)),
            "forgetting": _mean(
                _minus(_best(since(d, name, last - 1)), at(last, name)) for d, name in sequence[:-1]
            ),
            "backward_transfer": _mean(
                _minus(at(last, name), at(d, name)) for d, name in sequence[:-1]
            ),
            "forward_transfer": _mean(
                _minus(at(d - 1, name), at(0, name)) for d, name in sequence[1:]
            ),
        }

    def to_dict(self) -> dict[str, Any]:
        """The part of results.json that holds scores."""
        return {
            "seen": list(self.seen),
            "unseen": list(self.unseen),
            "joint": self.joint,
            "summary": {metric: self.summary(metric) for metric in self.metrics},
            "untrained": self.rows[0].to_dict() if 0 in self.rows else None,
            "steps": [self.rows.get(t, Row()).to_dict() for t in range(1, self.steps + 1)],
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "ScoreMatrix":
        rows = enumerate([content.get("untrained"), *content["steps"]])
        return cls(
            list(content["seen"]),
            list(content["unseen"]),
            {step: Row.from_dict(row) for step, row in rows if row is not None},
            content.get("joint", False),
        )
