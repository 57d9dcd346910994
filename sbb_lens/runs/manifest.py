"""The schema of `manifest.json`."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FORMAT = 2
MANIFEST = "manifest.json"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Settings(_Record):
    """The arguments of an audit that must not change during a run."""

    preset: str
    seed: int
    max_kl: float
    margins: dict[str, float]
    directions: dict[str, str]
    """By role, a description of each direction that the user supplied."""


class ModelRecord(_Record):
    """The audited model. The fields from `dtype` on are its identity, which must not change during a run."""

    name: str
    revision: str | None = None
    fingerprint: str | None = None
    layers: int | None = None
    chat: bool | None = None
    device: str | None = None
    load_warnings: list[str] = []
    plain_path_reason: str | None = None

    dtype: str
    weights: str
    """A hash of all weights; of a sample if `has_full_identity` is false."""
    chat_template: str | None = None
    template_date: str | None = None
    tokenizer: str | None = None
    end_tokens: list[int] | None = None
    tokenization: str | None = None
    """A hash of one rendered prompt's tokens and of the end tokens."""
    interventions: list[str]
    config: dict[str, str] | None = None
    """A hash of each entry of the model's config."""

    @property
    def has_full_identity(self) -> bool:
        """False for a run from format 1, until an audit has verified its rows and recorded the other fields."""
        return self.config is not None


class Manifest(_Record):
    """The contents of a run, and the settings, model and versions that produced it."""

    format: Literal[2] = 2
    finished: bool = False
    versions: dict[str, str]
    verified_versions: dict[str, str] = {}
    """The latest package versions that computed the stored rows, or reproduced a sample of them."""
    settings: Settings
    studies: list[str]
    seeds: list[int]
    model: ModelRecord
    suite: dict[str, Any]
    shards: dict[str, list[str]] = {}
    """By stage, the keys of the planned shards in order."""
    unindexed_shards: dict[str, list[str]] = {}
    """By key, the files that a shard from format 1 must have. A newer shard has an index file instead."""
    tables: list[str] = []
    tables_version: str | None = None
    """The sbb_lens version that computed the tables."""
    directions: list[str] = []
    generation: int = 0
    """How many times the tables were written. It names their staging directory."""

    @property
    def shard_keys(self) -> list[str]:
        """The keys of all planned shards, in order."""
        return [key for keys in self.shards.values() for key in keys]
