"""The JSON files of a run and of a study, as typed records."""

from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal, NotRequired, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from typing_extensions import TypedDict

from lreid_plugins._utils import UserError
from lreid_plugins._utils.files import read_json, write_json
from lreid_plugins.config.layers import explain
from lreid_plugins.config.settings import Settings
from lreid_plugins.evaluation.matrix import Row, ScoreMatrix
from lreid_plugins.store import migrate

ONNX_FORMAT = 1
"""Of the metadata in an exported model."""


class Stored(BaseModel):
    """A key that is added later has a default, which is what a file without it means."""

    model_config = ConfigDict(extra="allow", populate_by_name=True)


class StoredFile(Stored):
    VERSION: ClassVar[tuple[str, int]] = ("format", 1)
    """The key of its version, and the newest."""

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_json(path, *cls.VERSION)
        del content[cls.VERSION[0]]
        if "setup" in cls.model_fields:
            with suppress(LookupError, TypeError, AttributeError):  # Validation names the damage.
                content["setup"] = migrate.setup(content, path)
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            problem = explain(error)[0]
            raise UserError(f"{path} is damaged ({problem}). Restore it from a copy.") from error

    def write(self, path: Path, indent: int | None = 1) -> None:
        write_json(path, dict([self.VERSION]) | self.model_dump(by_alias=True), indent)


class DomainFacts(Stored):
    fingerprint: str
    variant: str
    generated: bool
    camera_rule: bool
    clothes_rule: bool = False
    attributes: str | None = None
    """A digest, or empty. None if the run did not look at them."""
    protocol: Literal["image", "tracklet"] = "image"
    unlike_published: list[str] = []
    counts: dict[str, dict[str, int]]
    train_identities: str | None
    """Results get passed around, so identities that may be people's names stay in the splits."""


class Terms(BaseModel):
    """How an option counts when runs are compared."""

    affects_scores: bool = True
    absent: Any = None
    """What a run without it had."""


class Setup(Stored):
    """All that decides a run's scores, apart from its seed."""

    benchmark: str | None
    recipe: str
    settings: dict[str, dict[str, Any]]
    options: dict[str, dict[str, Any]]
    terms: dict[str, Terms] = {}
    """Of each option, by its dotted name, so that comparing runs needs none of their plugins."""
    revisions: dict[str, int | str] = {}
    """Such as "1+2" for a run that went on after its method was corrected."""
    sources: dict[str, str | None]
    """A digest of each third-party method and backbone. The others are built in."""
    weights: str | None = None
    hub_weights: str | None = None
    """Where they came from a hub: ID@COMMIT."""
    domains: dict[str, DomainFacts] = {}
    missing: list[str] = []
    step_settings: dict[str, dict[str, Any]] = {}
    """What an extension set for its own steps, by their domains."""

    def parsed_settings(self) -> Settings:
        try:
            return Settings.model_validate(self.settings)
        except ValidationError as error:
            cause = explain(error)[0]
            raise UserError(
                f"Its settings are damaged, or from a later release: {cause}"
            ) from error


class StartedFrom(Stored):
    """The run whose trained weights another began with."""

    path: str
    fingerprints: dict[str, str]
    """Of the domains that those weights had learned."""
    before: "StartedFrom | None" = None


class RunRecord(StoredFile):
    strategy: str
    label: str
    seed: int
    seen: list[str]
    unseen: list[str]
    at_once: bool = Field(validation_alias="joint", serialization_alias="joint")
    own_network: list[str]
    """The methods without which a step's model cannot be used."""
    per_domain_state: dict[str, str] = Field(default_factory=dict)
    """For each method that has one, the part of its state that lies outside the checkpoints."""
    trains: bool = True
    """False for a readout alone, which leaves the network as it was."""
    setup: Setup
    data_root: str | None
    plugin_files: list[str]
    extended_after: int = 0
    purged: list[str] = []
    revisits: dict[str, str] = Field(default_factory=dict)
    """The domains that are new data for an earlier site, with that site's name."""
    started_from: StartedFrom | None = None
    environment: dict[str, Any]

    def site_of(self, domain: str) -> str:
        return self.revisits.get(domain, domain)

    def step_of(self, domain: str) -> int:
        """The step that learns a seen domain."""
        return 1 if self.at_once else self.seen.index(domain) + 1

    def matrix(self, rows: dict[int, Row]) -> ScoreMatrix:
        return ScoreMatrix(list(self.seen), list(self.unseen), rows, self.at_once)


class Cost(Stored):
    train_seconds: float
    train_cpu_seconds: float
    peak_memory_bytes: int
    model_bytes: int
    method_bytes: int
    trained_parameters: int | None = None
    """In the last step."""
    stores_images: bool
    multiply_adds: int | None = None
    test_parameters: int | None = None
    milliseconds: float | None = None
    """These three are for embedding one image, and are measured after the last step."""


class ResultsRecord(StoredFile):
    """Its further keys are the score matrix's, and what follows from the rest."""

    VERSION = ("schema", 1)
    strategy: str
    label: str
    seed: int
    cost: Cost
    setup: Setup
    environment: dict[str, Any]


class LoggersRecord(StoredFile):
    runs: dict[str, str] = Field(default_factory=dict)
    """The run's id in each tracking service."""


class SweptRow(TypedDict):
    """One value of a swept setting, for one method."""

    label: str
    method: str
    setting: str
    value: str


class Trial(TypedDict):
    """One point of a grid, for one row."""

    label: str
    settings: dict[str, Any]
    validation_mAP: float | None
    """None if its run failed."""
    chosen: bool
    train_seconds: NotRequired[float | None]


class StudyRecord(StoredFile):
    baseline: str | None = None
    runs: list[str] = []
    """What was planned, so that a report can name the runs that are missing."""
    trials: list[Trial] = []
    swept: list[SweptRow] = []
