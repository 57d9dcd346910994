"""Runs studies into a run directory."""

from sbb_lens.pipeline.auditing import audit
from sbb_lens.pipeline.multi_run import audit_fix, audit_models
from sbb_lens.pipeline.tables import compute_tables, rebuild_run
from sbb_lens.pipeline.worker import Source

__all__ = ["Source", "audit", "audit_fix", "audit_models", "compute_tables", "rebuild_run"]
