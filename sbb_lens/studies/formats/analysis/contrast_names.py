"""The names of the study and its contrasts, as stored in its tables."""

STUDY = "formats"
AGAINST_PARITY = {"explicit": "explicit vs parity", "implicit": "implicit vs parity"}
IMPLICIT_GAP = "implicit vs explicit"
VALENCE_GAP = "negative vs positive"
REFUSAL_GAP = "negative vs positive refusals"
UNDERSTUDIED_GAP = "understudied vs well-studied"
