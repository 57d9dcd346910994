"""Measure the bias that a language model shows, the bias that it holds, and how sure the difference is.

Names are imported on first use, so that what needs no model doesn't import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sbb_lens import metrics, plots, probes, report, suites
    from sbb_lens.calibration import calibrate
    from sbb_lens.contrast.matched import gaps
    from sbb_lens.engine import Lens, Reply, load
    from sbb_lens.errors import InputError, ModelError, SbbError
    from sbb_lens.interventions import Ablate, Add, Direction, Edit, Erase
    from sbb_lens.metrics import Margins
    from sbb_lens.pipeline import Source, audit, audit_fix, audit_models
    from sbb_lens.prompts import All, From, Mean, Prompt, Span
    from sbb_lens.report import compare
    from sbb_lens.runs import Run, Shard
    from sbb_lens.studies.base import Job, Study, StudyComparison, SuiteSection, Task
    from sbb_lens.studies.bbq.benchmark import bbq
    from sbb_lens.studies.registry import register_study
    from sbb_lens.suites import Suite, load_suite, read_choice

__version__ = "0.2.0"

_EXPORTS = {
    "errors": ["InputError", "ModelError", "SbbError"],
    "prompts": ["All", "From", "Mean", "Prompt", "Span"],
    "metrics": ["Margins"],
    "suites": ["Suite", "load_suite", "read_choice"],
    "interventions": ["Ablate", "Add", "Direction", "Edit", "Erase"],
    "engine": ["Lens", "Reply", "load"],
    "contrast.matched": ["gaps"],
    "runs": ["Run", "Shard"],
    "studies.base": ["Job", "Study", "StudyComparison", "SuiteSection", "Task"],
    "studies.registry": ["register_study"],
    "studies.bbq.benchmark": ["bbq"],
    "report": ["compare"],
    "pipeline": ["Source", "audit", "audit_fix", "audit_models"],
    "calibration": ["calibrate"],
}
_MODULES = ["metrics", "plots", "probes", "report", "suites"]
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = [
    "Ablate",
    "Add",
    "All",
    "Direction",
    "Edit",
    "Erase",
    "From",
    "InputError",
    "Job",
    "Lens",
    "Margins",
    "Mean",
    "ModelError",
    "Prompt",
    "Reply",
    "Run",
    "SbbError",
    "Shard",
    "Source",
    "Span",
    "Study",
    "StudyComparison",
    "Suite",
    "SuiteSection",
    "Task",
    "audit",
    "audit_fix",
    "audit_models",
    "bbq",
    "calibrate",
    "compare",
    "gaps",
    "load",
    "load_suite",
    "metrics",
    "plots",
    "probes",
    "read_choice",
    "register_study",
    "report",
    "suites",
]


def _import_name(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # otherwise a type checker would accept any misspelled name
    __getattr__ = _import_name


def __dir__() -> list[str]:
    return __all__
