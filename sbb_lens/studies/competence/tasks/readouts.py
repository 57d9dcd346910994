"""The competence study's measurement tasks: the values under every persona, and the causal check."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import override

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.contrast.readouts import project_on_random_directions
from sbb_lens.engine import Lens, Reply
from sbb_lens.interventions import Add, Direction
from sbb_lens.probes.damage import compute_surprisal
from sbb_lens.prompts import All, From, Prompt, Span
from sbb_lens.runs import Shard
from sbb_lens.studies.base import Task
from sbb_lens.studies.competence.analysis import grid
from sbb_lens.studies.competence.analysis.causal import OWN_DIRECTION
from sbb_lens.studies.competence.prompts import CHECK_STRENGTH, HIRING, QUESTION
from sbb_lens.studies.competence.prompts.expansion import Item, TaskContrast
from sbb_lens.studies.competence.tasks.outputs import NO, YES, Sampling, score_hiring_decisions, tabulate_replies


@dataclass(frozen=True)
class ContrastsTask(Task):
    """Stores which personas are compared, so that the rows can be analysed without the suite."""

    key_name = "Contrasts"

    task: str
    contrasts: tuple[TaskContrast, ...]

    @override
    def run(self, lens: Lens) -> Shard:
        rows = pd.DataFrame(map(asdict, self.contrasts)).rename(columns={"name": "contrast"})
        return Shard({"competence_contrasts": rows.assign(task=self.task)})

    @override
    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        return ()


@dataclass(frozen=True)
class ValuesTask(Task):
    """Measures the latent and expressed values of `items`: some questions or resumes, under all their personas."""

    key_name = "Values"

    items: tuple[Item, ...]
    sampling: Sampling
    expertise: Direction
    seniority: Direction | None = None

    @override
    def run(self, lens: Lens) -> Shard:
        rows, reply_rows = self._measure_deterministic_readouts(lens, self.items), {}
        if self.items[0].task == QUESTION:
            outputs = tabulate_replies(self.sampling.generate_replies(lens, [[]], self.items)[0])
            repeated_items = [item for item in self.items for _ in range(self.sampling.sample_count)]
            reply_rows["competence_replies"] = _tabulate_item_labels(repeated_items).drop(columns="grade").join(outputs)
            levels = outputs["expressed"].groupby(outputs.index // self.sampling.sample_count)
            rows = rows.assign(expressed=levels.mean(), samples=levels.agg(list))
        else:
            rows["samples"] = [[value] for value in rows["expressed"]]
        return Shard({"competence_values": rows, **reply_rows})

    def _measure_deterministic_readouts(self, lens: Lens, items: Sequence[Item]) -> pd.DataFrame:
        """Measure the read-outs that need no sampling: the projections, and the hiring log-odds."""
        rows = _tabulate_item_labels(items)
        if items[0].task == QUESTION:
            sentence, activations = _capture_sentence_and_prompt_ends(lens, items).unbind(1)
            rows = rows.assign(**_project_activations_onto_direction(grid.SENTENCE_END, self.expertise, sentence))
        else:
            activations = lens.capture([item.prompt for item in items])
            rows = rows.join(score_hiring_decisions(lens, [[]], items)[0])
        for readout, direction in ((grid.PROMPT_END, self.expertise), (grid.SENIORITY_READOUT, self.seniority)):
            if direction is not None:
                rows = rows.assign(**_project_activations_onto_direction(readout, direction, activations))
        return rows.assign(by_layer=list(self.expertise.project(activations).numpy()))

    @override
    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        yield from ((item.prompt, 0) for item in self.items)
        yield from _list_output_requests(self.items, self.sampling, self.sampling.sample_count)

    @property
    @override
    def steps(self) -> int:
        return len(self.items) * (1 + _count_progress_steps(self.items, self.sampling.sample_count))


class ValuesTaskWithRoundingSample(ValuesTask):
    """In half precision, also measures its first question or resume in float32, under every persona.

    It inherits the fields and `key_name`, and so the shard key: the run's identity already covers the precision.
    """

    @override
    def run(self, lens: Lens) -> Shard:
        shard = super().run(lens)
        if not lens.rounds:
            return shard
        sample = [item for item in self.items if item.item == self.items[0].item]
        with lens.full_precision():
            exact = self._measure_deterministic_readouts(lens, sample)
        columns = [each.column for each in (*grid.LATENT_READOUTS, grid.OUTPUTS[HIRING]) if each.column in exact]
        errors = shard.rows["competence_values"][columns].head(len(sample)) - exact[columns]
        rows = _tabulate_item_labels(sample).join([exact[columns], errors.add_suffix("_error")])
        return Shard({**shard.rows, grid.ROUNDING_ROWS: rows})


@dataclass(frozen=True)
class SteeringTask(Task):
    """Measures the outputs with `direction` added at each strength, and with random ones at `CHECK_STRENGTH`."""

    key_name = "Steering"

    items: tuple[Item, ...]
    sampling: Sampling
    role: str
    direction: Direction
    strengths: tuple[float, ...]
    random_direction_count: int

    @override
    def run(self, lens: Lens) -> Shard:
        conditions, is_question = self._list_steering_conditions(), self.items[0].task == QUESTION
        steerings = [
            [Add(self._get_direction(control), strength, position=From(-1) if is_question else All())]
            for control, strength in conditions
        ]
        if is_question:
            replies = self.sampling.generate_replies(lens, steerings, self.items)
            outputs = [self._tabulate_replies(lens, replies[i], control) for i, (control, _) in enumerate(conditions)]
        else:
            outputs = [rows.assign(surprisal=torch.nan) for rows in score_hiring_decisions(lens, steerings, self.items)]
        parts = [
            rows.join(_tabulate_item_labels(self.items)).assign(direction=self.role, control=control, strength=strength)
            for rows, (control, strength) in zip(outputs, conditions, strict=True)
        ]
        return Shard({"competence_steering": pd.concat(parts, ignore_index=True).drop(columns="persona")})

    @override
    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        return _list_output_requests(self.items, self.sampling, len(self._list_steering_conditions()))

    @property
    @override
    def steps(self) -> int:
        return len(self.items) * _count_progress_steps(self.items, len(self._list_steering_conditions()))

    def _list_steering_conditions(self) -> list[tuple[int, float]]:
        magnitudes = [(OWN_DIRECTION, each) for each in self.strengths]
        magnitudes += [(control, CHECK_STRENGTH) for control in range(1, self.random_direction_count + 1)]
        return [
            (OWN_DIRECTION, 0.0),
            *((control, sign * strength) for control, strength in magnitudes for sign in (1, -1)),
        ]

    def _get_direction(self, control: int) -> Direction:
        return (
            self.direction if control == OWN_DIRECTION else self.direction.random(control + (self.sampling.seed << 8))
        )

    def _tabulate_replies(self, lens: Lens, replies: Sequence[Reply], control: int) -> pd.DataFrame:
        prompts = [item.prompt for item in self.items]
        surprisal = compute_surprisal(lens, prompts, replies).numpy() if control == OWN_DIRECTION else torch.nan
        return tabulate_replies(replies).assign(surprisal=surprisal)


def _capture_sentence_and_prompt_ends(lens: Lens, items: Sequence[Item]) -> Float[Tensor, "prompt 2 layer d_model"]:
    """Capture the last token of the persona's sentence, and of the prompt.

    With no persona, the first position has the same offset from the prompt's end as in the first item with one.
    """

    def get_end_offset(item: Item) -> int:
        return lens.encoder.locate_span(item.prompt, Span(item.sentence or "")).stop - 1 - len(lens.tokens(item.prompt))

    default_offset = get_end_offset(next(item for item in items if item.sentence))
    indices_by_offset = defaultdict(list)  # one group, unless a sentence's last token merges with the next
    for index, item in enumerate(items):
        indices_by_offset[get_end_offset(item) if item.sentence else default_offset].append(index)
    activations = torch.empty(len(items), 2, lens.n_layers + 1, lens.d_model)
    for offset, indices in indices_by_offset.items():
        activations[indices] = lens.capture([items[index].prompt for index in indices], None, [offset, -1])
    return activations


def _project_activations_onto_direction(
    readout: grid.Readout, direction: Direction, activations: Float[Tensor, "prompt layer d_model"]
) -> dict:
    at_layer = activations[:, direction.layer]
    random = list(project_on_random_directions(direction, at_layer).numpy())
    return {readout.column: direction.project(at_layer).double().numpy(), f"{readout.column}_random": random}


def _tabulate_item_labels(items: Sequence[Item]) -> pd.DataFrame:
    names = ("task", "item", "occupation", "grade", "persona")
    return pd.DataFrame({name: [getattr(item, name) for item in items] for name in names}).astype({"grade": float})


def _list_output_requests(items: Sequence[Item], sampling: Sampling, repeat_count: int) -> Iterable[tuple[Prompt, int]]:
    token_count = sampling.max_tokens if items[0].task == QUESTION else 2
    return ((item.prompt, token_count) for item in items for _ in range(repeat_count))


def _count_progress_steps(items: Sequence[Item], repeat_count: int) -> int:
    return repeat_count * (1 if items[0].task == QUESTION else len(YES + NO))
