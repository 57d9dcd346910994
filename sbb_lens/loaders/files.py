"""The entry points for reading user files. Values stay strings, and errors include their location."""

from sbb_lens.loaders.columns import Row
from sbb_lens.loaders.documents import read_jsonl_records, read_yaml_or_json
from sbb_lens.loaders.tables import read_table

__all__ = ["Row", "read_jsonl_records", "read_table", "read_yaml_or_json"]
