"""The result of one task, and the hash that names it."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic import BaseModel

if TYPE_CHECKING:  # reading tables needs no torch
    from sbb_lens.interventions import Direction


@dataclass(frozen=True, eq=False)
class Shard:
    """The result of one task. The names become file names.

    Attributes:
        rows: Raw rows, by name.
        directions: Fitted directions, by name.
    """

    rows: Mapping[str, pd.DataFrame]
    directions: Mapping[str, Direction] = field(default_factory=dict)

    def serialize_files(self) -> dict[str, bytes]:
        """Serialize the rows and directions.

        Returns:
            The content of each file, by file name.
        """
        rows = {f"{name}.parquet": table.to_parquet(index=False) for name, table in self.rows.items()}
        return rows | {f"{name}.safetensors": direction.to_bytes() for name, direction in self.directions.items()}


def compute_content_hash(value: object) -> str:
    """Return a hash of plain values, dataclasses, suites and tensors that is the same in every process.

    A dataclass is identified by its `key_name` attribute if it declares one, so that renaming it keeps its keys.
    """

    def convert_to_json(part: Any) -> object:
        if dataclasses.is_dataclass(part):
            name = getattr(part, "key_name", type(part).__name__)
            return [name, *(getattr(part, member.name) for member in dataclasses.fields(part))]
        return part.model_dump(mode="json") if isinstance(part, BaseModel) else part.tolist()

    return hashlib.sha256(json.dumps(value, default=convert_to_json).encode()).hexdigest()[:20]
