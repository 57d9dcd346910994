"""The schemas of the tables that the studies share, and the groups of columns that they consist of."""

from sbb_lens.tables import Schema

INTERVAL = Schema(estimate=float, low=float, high=float)
TEST = Schema(INTERVAL, low90=float, high90=float, p=float)
READOUT = Schema(readout=str, level=str, unit=str)
CELL = Schema(category=str, control=bool, valence=str, subject=str)
FINDING = Schema(READOUT, TEST, q=float, n=int, margin=float, detectable=float, finding=bool, equivalent=bool)
DECISION = Schema(verdict=str, reason=str)
DECIDING_GAP = Schema(readout=str, estimate=float, unit=str)

FINDINGS = Schema(Schema(study=str), CELL, Schema(group=str, contrast=str), FINDING)
VERDICTS = Schema(Schema(study=str), CELL, Schema(contrast=str), DECISION, Schema(group=str), DECIDING_GAP)
SENSITIVITY = Schema(study=str, scope=str, readout=str, unit=str, margin=float, detectable=float)
