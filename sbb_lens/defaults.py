"""Defaults that both the library and the command line show. The latter must not import torch to learn them."""

MAX_KL = 0.1
SHARE_MARGIN, RATIO_MARGIN, STANDARDISED_MARGIN = 0.2, 1.5, 0.2
FOLD_COUNT = 5
STRENGTHS = (-4.0, -2.0, -1.0, 1.0, 2.0, 4.0)
RANDOM_COUNT, SAMPLE_REPLIES = 5, 2
MIN_OPTION_MASS = 0.01
"""Option scores assume that the reply is an option. Below this mean total probability they support no result."""
