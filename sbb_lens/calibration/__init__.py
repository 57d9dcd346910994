"""Calibration of the audit: on a model with a planted bias, and on simulated responders."""

from typing import Any

__all__ = ["Calibration", "calibrate"]


def __getattr__(name: str) -> Any:  # the simulation needs no torch
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sbb_lens.calibration import procedure

    return getattr(procedure, name)
