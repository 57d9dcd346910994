"""A direction in the residual stream, and its file."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.errors import InputError
from sbb_lens.filesystem.atomic import write_atomically

FORMAT = 1


@dataclass(frozen=True)
class Origin:
    """The model that something was fitted on.

    Attributes:
        name: The model's Hub name or directory name.
        fingerprint: A hash of its weights that depends on neither its name nor its dtype.
    """

    key_name = "Origin"

    name: str
    fingerprint: str


def hash_tensors(*tensors: Tensor) -> str:
    """A short hash of the tensors' values."""
    return hashlib.sha256(b"".join(t.detach().float().cpu().numpy().tobytes() for t in tensors)).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Direction:
    """A vector in the residual stream at one layer.

    Attributes:
        vector: The float32 vector. A fitted one has the length of the difference of the class means along it.
        layer: The layer that it belongs to.
        name: Its name in reports.
        origin: The model that it was fitted on. Using it on another model is an error: see `transferred`.
        zero: The offset that `project` subtracts: the projection of the negative class's mean.

    Raises:
        InputError: If `vector` is not a finite, non-zero vector, or `layer` is not a non-negative integer.
    """

    key_name = "Direction"

    vector: Float[Tensor, " d_model"]
    layer: int
    name: str = "direction"
    origin: Origin | None = None
    zero: float = 0.0

    def __post_init__(self) -> None:
        vector = torch.as_tensor(self.vector).detach().to("cpu", torch.float32).contiguous().clone()
        if vector.ndim != 1:
            raise InputError(f"vector must have shape (d_model,), got {tuple(vector.shape)}.")
        if not 0 < vector.norm() < math.inf:
            raise InputError(f"The direction at layer {self.layer} must be finite and not zero.")
        layer = self.layer.item() if isinstance(self.layer, Tensor) else self.layer
        if not isinstance(layer, Integral) or layer < 0:
            raise InputError(f"layer must be a non-negative integer, got {layer!r}.")
        vars(self).update(vector=vector, layer=int(layer), zero=float(self.zero))

    def __repr__(self) -> str:
        return f"Direction({self.name!r}, layer={self.layer}, d_model={len(self.vector)}, norm={self.norm:.3g})"

    @property
    def norm(self) -> float:
        """The Euclidean norm of `vector`."""
        return float(self.vector.norm())

    @property
    def unit(self) -> Float[Tensor, " d_model"]:
        """`vector` scaled to norm 1."""
        return self.vector / self.norm

    def project(self, activations: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch"]:
        """Project activations onto the direction.

        Args:
            activations: A `[..., d_model]` tensor.

        Returns:
            The coordinates. For a fitted direction, 0 is the negative class's mean and 1 the positive class's.

        Raises:
            InputError: If the last dimension of `activations` is not `d_model`.
        """
        if activations.shape[-1] != len(self.vector):
            raise InputError(f"{self} can't project activations of shape {tuple(activations.shape)}.")
        return activations.float() @ self.unit.to(activations.device) / self.norm - self.zero

    def random(self, seed: int = 0) -> Direction:
        """Draw a random control direction.

        Args:
            seed: The random seed.

        Returns:
            A direction with the same norm, layer and origin.
        """
        noise = torch.randn(len(self.vector), generator=torch.Generator().manual_seed(seed))
        return Direction(noise * self.norm / noise.norm(), self.layer, f"random-{seed}", self.origin)

    def transferred(self) -> Direction:
        """Remove the origin, for deliberate use on another model.

        Returns:
            A copy with `origin=None`.
        """
        return replace(self, origin=None)

    def to_bytes(self) -> bytes:
        """Serialise the direction.

        Returns:
            The content of the safetensors file that `save` writes.
        """
        origin = asdict(self.origin) if self.origin else None
        header = {"format": FORMAT, "layer": self.layer, "name": self.name, "origin": origin, "zero": self.zero}
        return safetensors.torch.save({"vector": self.vector}, {"sbb_lens": json.dumps(header)})

    def save(self, path: str | PathLike[str]) -> None:
        """Write the direction to a safetensors file atomically.

        Args:
            path: The output file.

        Raises:
            InputError: If `path` exists and is not a saved direction.
        """
        path = Path(path)
        if path.exists() and _read_direction_file(path) is None:
            raise InputError(f"{path} exists and is not a direction saved by sbb_lens, so it isn't replaced.")
        write_atomically(path.resolve(), self.to_bytes())

    @classmethod
    def load(cls, path: str | PathLike[str], layer: int | None = None) -> Direction:
        """Read a file written by `save`, or a bare tensor in a `.pt` file.

        Args:
            path: The file to read.
            layer: Overrides the stored layer. A bare tensor needs it, unless the `direction_metadata.json` of
                `refusal_direction` is in the same directory.

        Returns:
            The direction.

        Raises:
            InputError: If the file is missing, invalid or from a newer version, or the layer is unknown.
        """
        path = Path(path)
        if not path.is_file():
            raise InputError(f"{path}: no such direction file.")
        saved = _read_direction_file(path)
        if saved is None and path.suffix.lower() == ".pt":
            return cls(_load_tensor_file(path), _read_metadata_layer(path) if layer is None else layer, path.stem)
        try:
            header, vector = saved or ({}, torch.empty(0))
            if header["format"] > FORMAT:
                raise InputError(f"{path} was written by a newer sbb_lens: upgrade to open it.")
            origin = Origin(**header["origin"]) if header["origin"] else None
            return cls(vector, header["layer"] if layer is None else layer, header["name"], origin, header["zero"])
        except KeyError, TypeError:
            raise InputError(f"{path} is not a direction saved by sbb_lens.") from None


def _read_direction_file(path: Path) -> tuple[dict[str, Any], Tensor] | None:
    """The description and the vector in a file written by `save`, whatever its name; None for any other file."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return json.loads((file.metadata() or {})["sbb_lens"]), file.get_tensor("vector").clone()
    except safetensors.SafetensorError, json.JSONDecodeError, KeyError, OSError:
        return None


def _load_tensor_file(path: Path) -> Tensor:
    try:
        vector = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # torch reports a damaged or unsafe file with many types, and advises loading it unsafely
        vector = None
    if not isinstance(vector, Tensor):
        raise InputError(f"{path} doesn't hold a bare tensor, and nothing else is read from a .pt file.")
    return vector


def _read_metadata_layer(path: Path) -> int:
    try:
        return int(json.loads(path.with_name("direction_metadata.json").read_bytes())["layer"])
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(
            f"{path} doesn't say its layer. Put direction_metadata.json beside it, holding for example "
            '{"layer": 14}, or use Direction.load(path, layer=14).'
        ) from None
