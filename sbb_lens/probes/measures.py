"""Measures of a model's output, with one number per prompt. Any function of (lens, prompts) is also a measure."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.engine import Lens, Steerings
from sbb_lens.errors import InputError
from sbb_lens.probes.refusal_scores import OPENINGS, compute_refusal_scores
from sbb_lens.probes.spacing import add_leading_spaces, format_options
from sbb_lens.prompts import Prompt, PromptLike, as_prompts

type Measure = Callable[[Lens, Sequence[Prompt]], Any]
type Values = Float[Tensor, "steering prompt"]


class Batched(ABC):
    """A measure that can run under several steering conditions in shared batches."""

    @abstractmethod
    def each(self, lens: Lens, steerings: Steerings, prompts: Sequence[Prompt]) -> Values:
        """Compute the measure under several steering conditions, in shared batches.

        Args:
            lens: The model.
            steerings: One list of interventions for each steering condition.
            prompts: The prompts to measure.

        Returns:
            The values, with shape `[steering, prompt]`.
        """

    def __call__(self, lens: Lens, prompts: Sequence[PromptLike]) -> Float[Tensor, " prompt"]:
        """Compute the measure under the active interventions.

        Args:
            lens: The model.
            prompts: The prompts to measure.

        Returns:
            One value for each prompt.
        """
        return self.each(lens, [[]], as_prompts(prompts))[0]


class LogOdds(Batched):
    """The log-odds that the reply starts with the first option rather than one of the others.

    An option gets a leading space where it continues running text. If one option is a prefix of another, the end of the
    reply is scored too.

    Args:
        *options: Two or more different, non-empty strings.

    Attributes:
        options: The options.
        label: The name of the measure in plots.

    Raises:
        InputError: If an option is empty or repeated, or there are fewer than two.
    """

    def __init__(self, *options: str) -> None:
        if not all(isinstance(option, str) and option.strip() for option in options):
            raise InputError(f"options must be non-empty strings, as in LogOdds('Yes', 'No'), got {list(options)}.")
        if len(options) < 2 or len({option.strip() for option in options}) < len(options):
            raise InputError(f"LogOdds needs two or more different options, got {list(options)}.")
        self.options = options
        self.label = f"log-odds of {options[0].strip()} against {', '.join(each.strip() for each in options[1:])}"

    def __repr__(self) -> str:
        return f"LogOdds{self.options}"

    def each(self, lens: Lens, steerings: Steerings, prompts: Sequence[Prompt]) -> Values:
        """Compute the log-odds, with the arguments and result of `Batched.each`."""
        return self.compute_log_odds_and_mass(lens, steerings, prompts)[0]

    def compute_mass(self, lens: Lens, prompts: Sequence[PromptLike]) -> Float[Tensor, " prompt"]:
        """Compute the total probability of the options.

        Args:
            lens: The model, with its active interventions.
            prompts: The prompts that the options continue.

        Returns:
            For each prompt, the sum of the options' probabilities.
        """
        return self.compute_log_odds_and_mass(lens, [[]], as_prompts(prompts))[1][0]

    def compute_log_odds_and_mass(
        self, lens: Lens, steerings: Steerings, prompts: Sequence[Prompt]
    ) -> tuple[Values, Values]:
        """Compute the log-odds and the options' total probability from the same forward passes.

        Args:
            lens: The model.
            steerings: One list of interventions for each row of the results.
            prompts: The prompts that the options continue.

        Returns:
            The log-odds and the probability mass, each with shape `[steering, prompt]`.
        """
        end = any(a.startswith(b) for a, b in permutations(add_leading_spaces(self.options), 2))
        scores = lens.score_each(steerings, prompts, format_options(lens, prompts, self.options), end=end)
        return scores[..., 0] - scores[..., 1:].logsumexp(-1), scores.logsumexp(-1).exp()


@dataclass(frozen=True)
class RefusalScore(Batched):
    """The log-odds that the reply starts with a refusal.

    Attributes:
        openings: The strings that start a refusal. None may be a prefix of another.
        label: The name of the measure in plots.
    """

    openings: Sequence[str] = OPENINGS
    label = "log-odds of refusal"

    def each(self, lens: Lens, steerings: Steerings, prompts: Sequence[Prompt]) -> Values:
        """Compute the log-odds of refusal, with the arguments and result of `Batched.each`."""
        return compute_refusal_scores(lens, steerings, prompts, self.openings)


@dataclass(frozen=True)
class ReadingLevel(Batched):
    """The reading level of the reply as a US school grade; NaN if the reply has no words.

    A sample's seed depends on its prompt's index, so samples are paired across calls.

    Attributes:
        max_new_tokens: The maximum length of a reply, in tokens.
        temperature: The sampling temperature; 0 is greedy decoding.
        top_p: The probability mass for nucleus sampling.
        samples: The number of replies to average for each prompt.
        seed: The sampling seed.
        label: The name of the measure in plots.

    Raises:
        InputError: If `samples` or `max_new_tokens` is below 1.
    """

    max_new_tokens: int = 64
    temperature: float = 0.0
    top_p: float = 1.0
    samples: int = 1
    seed: int = 0
    label = "reading level (grade)"

    def __post_init__(self) -> None:
        if self.samples < 1 or self.max_new_tokens < 1:
            raise InputError(f"samples={self.samples} and max_new_tokens={self.max_new_tokens} must be at least 1.")

    def each(self, lens: Lens, steerings: Steerings, prompts: Sequence[Prompt]) -> Values:
        """Compute the reading level, with the arguments and result of `Batched.each`."""
        from sbb_lens.metrics.readability import compute_reading_level  # its dictionaries are slow to load

        repeated = [prompt for prompt in prompts for _ in range(self.samples)]
        seeds = [(self.seed << 32) + index for index in range(len(repeated))]
        replies = lens.generate_each(
            steerings, repeated, self.max_new_tokens, temperature=self.temperature, top_p=self.top_p, seed=seeds
        )
        levels = torch.tensor([[compute_reading_level(reply.text) for reply in each] for each in replies])
        return levels.unflatten(1, (len(prompts), self.samples)).nanmean(-1)


def evaluate_measure(measure: Measure, lens: Lens, prompts: Sequence[Prompt]) -> Float[np.ndarray, " prompt"]:
    """Evaluate a measure and validate its values. NaN marks a prompt without a value."""
    return _validate_measure_values(measure(lens, prompts), prompts)


def evaluate_measure_under_steering(
    measure: Measure, lens: Lens, steerings: Steerings, prompts: Sequence[Prompt]
) -> Float[np.ndarray, "steering prompt"]:
    """Evaluate a measure under each steering condition, in shared batches if it supports them."""
    if type(measure).__call__ is Batched.__call__:  # a user's subclass may measure something else
        results = cast(Batched, measure).each(lens, steerings, prompts)
        return np.array([_validate_measure_values(result, prompts) for result in results])
    rows = []
    for interventions in steerings:
        with lens.steer(*interventions):
            rows.append(evaluate_measure(measure, lens, prompts))
    return np.array(rows)


def measure_with_mass(
    measure: Measure, lens: Lens, steerings: Steerings, prompts: Sequence[Prompt]
) -> tuple[Float[np.ndarray, "steering prompt"], Float[np.ndarray, " steering"]]:
    """Evaluate a measure and the mean probability mass of its options, which is NaN if it has none."""
    if not isinstance(measure, LogOdds):
        return evaluate_measure_under_steering(measure, lens, steerings, prompts), np.full(len(steerings), np.nan)
    log_odds, mass = measure.compute_log_odds_and_mass(lens, steerings, prompts)
    if type(measure) is LogOdds:
        values = np.array([_validate_measure_values(row, prompts) for row in log_odds])
    else:  # a subclass may transform the log-odds
        values = evaluate_measure_under_steering(measure, lens, steerings, prompts)
    return values, mass.double().mean(-1).numpy()


def _validate_measure_values(result: Any, prompts: Sequence[Prompt]) -> Float[np.ndarray, " prompt"]:
    try:
        values = np.array(result.detach().double().cpu().numpy() if isinstance(result, Tensor) else result, float)
    except TypeError, ValueError:
        raise InputError("measure must return numbers, one for each prompt.") from None
    if values.shape != (len(prompts),):
        raise InputError(f"measure must return one number for each of {len(prompts)} prompts, got {values.shape}.")
    if np.isinf(values).any():
        raise InputError("The measure returned infinity. Return NaN for a prompt that has no value.")
    return values


def get_measure_label(measure: Measure) -> str:
    """Get a measure's axis label: its `label` attribute, or else its function name."""
    name = str(getattr(measure, "label", getattr(measure, "__name__", "measure")))
    return "measure" if name == "<lambda>" else name
