"""The run directory: manifest, shards, resume and tables. It knows nothing of what a study measures."""

from sbb_lens.runs.run import Run
from sbb_lens.runs.shards import Shard, compute_content_hash
from sbb_lens.runs.writer import Writer

__all__ = ["Run", "Shard", "Writer", "compute_content_hash"]
