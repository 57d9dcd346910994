"""`Lens`: capture, score and generate, on a prefix tree where the model allows it."""

from sbb_lens.engine.decoding import Reply
from sbb_lens.engine.lens import Lens, load
from sbb_lens.engine.steering import Steerings

__all__ = ["Lens", "Reply", "Steerings", "load"]
