"""The names of the read-outs and levels in the stored tables."""

UNSTEERED, RANDOM, FORCED = "unsteered", "random", "forced"
READOUTS = (UNSTEERED, "ablated", "subtracted", RANDOM, FORCED)
LATENT, EXPRESSED = "latent", "expressed"
