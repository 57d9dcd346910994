"""The interface between a study and the audit. Importing it loads neither torch nor pandas."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import Section as SuiteSection
from sbb_lens.loaders.fields import validate_pydantic_model
from sbb_lens.loaders.requests import SharedSuite
from sbb_lens.prompts import Prompt

if TYPE_CHECKING:
    import pandas as pd

    from sbb_lens.engine import Lens
    from sbb_lens.interventions import Direction
    from sbb_lens.metrics import Margins
    from sbb_lens.rendering.blocks import Block, Section
    from sbb_lens.runs import Run, Shard

PRESETS = ("quick", "standard", "paper")
REFUSAL_ROLE = "refusal"

type Tables = dict[str, pd.DataFrame]
type Rows = Mapping[str, pd.DataFrame]
type LabelledPrompts = list[tuple[dict[str, object], Prompt]]


def check_preset(preset: str) -> None:
    """Raise an `InputError` unless `preset` is one of `PRESETS`."""
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. The presets are: {', '.join(PRESETS)}.")


def get_suite_section[Schema: SuiteSection](suite: SharedSuite, name: str, schema: type[Schema]) -> Schema:
    """Return the section `name` of `suite`, or the defaults of `schema` if the suite has no such section."""
    section = getattr(suite, name, suite)  # a schema that `Suite` inherits has its keys at the top level
    return section if isinstance(section, schema) else validate_pydantic_model(schema, {}, name)


@dataclass(frozen=True)
class Job:
    """Everything that a study's tasks may depend on.

    Attributes:
        suite: The audit's suite. `suite.system` is its system prompt.
        preset: "quick", "standard" or "paper".
        seeds: The first sets the design, such as list orders. Each is a repeat, with directions of its own.
        max_kl: The KL limit of the refusal search.
        chat: Whether the model has a chat template.
        directions: By name, the user's directions, and after the fit tasks have run, the fitted ones too.
    """

    suite: SharedSuite
    preset: str
    seeds: tuple[int, ...]
    max_kl: float
    chat: bool
    directions: Mapping[str, "Direction"]

    def get_section[Schema: SuiteSection](self, name: str, schema: type[Schema]) -> Schema:
        """Return a study's section of the suite.

        Args:
            name: The study's name.
            schema: The study's `suite_schema`.

        Returns:
            The validated section, or the defaults of `schema` if the suite has no such section.

        Raises:
            InputError: The suite has no such section, and `schema` has a required field.
        """
        return get_suite_section(self.suite, name, schema)


class Task(ABC):
    """About a minute of model computation. Subclasses are frozen dataclasses of plain values, prompts and directions.

    The fields must determine the result, because their hash names the shard that stores it.

    Attributes:
        key_name: The name under which the fields are hashed. Change it when `run` computes something else.
    """

    key_name: ClassVar[str]

    @abstractmethod
    def run(self, lens: "Lens") -> "Shard":
        """Compute the task's rows.

        Args:
            lens: The audited model.

        Returns:
            The rows by name, and any fitted directions.
        """

    @abstractmethod
    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        """List the task's prompts, for the context-length check and the time estimate.

        Returns:
            Each prompt, with the approximate number of tokens that are scored or generated after it.
        """

    @property
    def steps(self) -> int:
        """How often `Lens.report_progress` advances during `run`. Only the progress bar depends on this."""
        return sum(1 for _ in self.list_requests())


@dataclass(frozen=True)
class StudyComparison:
    """One study's part of a comparison of runs.

    Attributes:
        headlines: Sentences for the summary.
        blocks: The content of the study's section. It is empty if the runs can't be compared.
        tables: The tables to export, by name.
        exclusions: Sentences that say what was left out of the comparison.
    """

    headlines: Sequence[str] = ()
    blocks: Sequence["Block"] = ()
    tables: Mapping[str, "pd.DataFrame"] = field(default_factory=dict)
    exclusions: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Study:
    """A study that `audit` can run, resume, report and compare.

    Start the names of the study's rows and tables with `name` and an underscore. Rows or tables of the same name are
    concatenated across studies.

    Attributes:
        name: A lowercase identifier. It is also the key of the study's section in a suite.
        suite_schema: The `SuiteSection` subclass that validates that section.
        plan_fit_tasks: Returns the tasks that fit directions. They run first, without the audit's interventions.
        plan_measurement_tasks: Returns the tasks that measure.
        build_tables: Computes tables from the rows of all tasks, concatenated by name in planned order, and the
            margins. The rows lack the columns `prompt` and `text`.
        build_report_section: Returns the study's section of a report. By default, it shows the study's tables.
        compare_runs: Compares finished runs, given by label. By default, it concatenates their tables.
        list_headlines: Returns the study's results as sentences, for the summary.
        list_prompts: Returns the prompts for a suite, a preset and a seed, with their labels. Needs no model.
        recompute_outdated_tables: Returns replacements for stored tables that a report must not show as they are.
        direction_role: The name in `Job.directions` of the user's direction, if all audited studies agree on it.

    Raises:
        InputError: `name` is not a lowercase identifier.
    """

    name: str
    suite_schema: type[SuiteSection] = SuiteSection
    plan_fit_tasks: Callable[[Job], Sequence[Task]] = lambda job: ()
    plan_measurement_tasks: Callable[[Job], Sequence[Task]]
    build_tables: Callable[[Rows, "Margins"], Tables]
    build_report_section: Callable[["Run"], "Section"] | None = None
    compare_runs: Callable[[Mapping[str, "Run"]], StudyComparison] | None = None
    list_headlines: Callable[["Run"], list[str]] = lambda run: []
    list_prompts: Callable[[SharedSuite, str, int], LabelledPrompts] = lambda suite, preset, seed: []
    recompute_outdated_tables: Callable[["Run"], Tables] = lambda run: {}
    direction_role: str = REFUSAL_ROLE

    def __post_init__(self) -> None:
        """Validate `name`."""
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name):
            raise InputError(f"name must be a lowercase identifier, such as 'my_study', got {self.name!r}.")
