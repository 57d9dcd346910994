"""The result of a layer sweep, and views of its directions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.engine import Lens
from sbb_lens.engine.lens import Pooled
from sbb_lens.errors import InputError
from sbb_lens.interventions import Direction
from sbb_lens.metrics.separation import Indices, Score
from sbb_lens.plots import probes as plots
from sbb_lens.probes.rendering import Rendering, describe_rendering_and_position
from sbb_lens.prompts import All, Prompt, PromptLike


def render_notebook_html(table: pd.DataFrame, figure: go.Figure) -> str:
    """Render a table and a figure as HTML for a notebook."""
    return table.to_html(index=False, float_format="{:.3g}".format) + figure._repr_html_()


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """A table with a figure.

    Attributes:
        table: The data.
        plot_table: The function that builds the figure from `table`.
    """

    table: pd.DataFrame
    plot_table: Callable[[pd.DataFrame], go.Figure]

    def plot(self) -> go.Figure:
        """Plot the table.

        Returns:
            The figure.
        """
        return self.plot_table(self.table)

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.plot()._repr_html_()


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """Cross-validated linear probes for one concept at several layers.

    Attributes:
        name: The name of the concept.
        table: A row for each method and layer, with cross-validated scores and their 95% intervals.
        summary: A row for each method, with its best layer and the nested cross-validation AUROC.
        directions: The directions by (method, layer). A layer whose class means are equal has none.
        folds: The fold that tested each text.
        rendering: "raw" for raw text, or "chat" for the chat template. None for `sweep_activations`.
        position: The token position that was read. None for `sweep_activations`.
    """

    name: str
    table: pd.DataFrame
    summary: pd.DataFrame
    directions: Mapping[tuple[str, int], Direction]
    folds: Indices
    rendering: Rendering | None = None
    position: Pooled | None = None

    @property
    def reading(self) -> str:
        """A description of the rendering and the position."""
        if self.rendering is None or self.position is None:
            return "supplied activations"
        return describe_rendering_and_position(self.rendering, self.position)

    @property
    def best_layer(self) -> int:
        """The layer with the highest cross-validated AUROC under the first method."""
        return int(self._get_summary_row()["best_layer"])

    @property
    def held_out_auroc(self) -> Score:
        """The nested AUROC, to report for the best layer. The maximum of `table` has selection bias."""
        return Score(*map(float, self._get_summary_row()[["held_out_auroc", "low", "high"]]))

    def direction(self, layer: int | None = None, method: str | None = None) -> Direction:
        """Get the direction from the negative to the positive class, fitted on all texts.

        Args:
            layer: A probed layer; by default the method's best layer.
            method: A fitted method; by default the first.

        Returns:
            The direction. Its norm is the distance between the class means along it.

        Raises:
            InputError: If the sweep did not include `layer` or `method`, or the class means are equal at `layer`.
        """
        row = self._get_summary_row(method)
        layer = row["best_layer"] if layer is None else layer
        if layer not in (probed_layers := self.table["layer"].unique().tolist()):
            raise InputError(f"layer={layer} wasn't probed. The layers are: {', '.join(map(str, probed_layers))}.")
        if (row["method"], layer) not in self.directions:
            raise InputError(f"The two classes have the same mean at layer {layer}, so there is no direction there.")
        return self.directions[row["method"], layer]

    def by_layer(self, method: str | None = None) -> dict[int, Direction]:
        """Get one method's direction at every layer.

        Args:
            method: A fitted method; by default the first.

        Returns:
            The directions by layer. Layers whose class means are equal are omitted.

        Raises:
            InputError: If the sweep did not fit `method`.
        """
        selected_method = self._get_summary_row(method)["method"]
        return {layer: each for (method, layer), each in self.directions.items() if method == selected_method}

    def plot(self, metric: str = "auroc") -> go.Figure:
        """Plot a score by layer, with its baselines.

        Args:
            metric: "auroc" or "accuracy".

        Returns:
            The figure.

        Raises:
            InputError: If `metric` is unknown.
        """
        if metric not in plots.METRICS:
            raise InputError(f"metric must be one of {', '.join(plots.METRICS)}, got {metric!r}.")
        return plots.plot_layer_scores(self.table, metric, self.name, self.reading)

    def cosines(self, other: Sweep | None = None, method: str | None = None) -> View:
        """Compute the cosine similarity between the directions of every two layers.

        Args:
            other: A sweep of another concept on the same model; by default this sweep.
            method: A fitted method; by default each sweep's first.

        Returns:
            A view whose table has the columns `layer`, `other_layer` and `cosine`.

        Raises:
            InputError: If `other` was fitted on another model, or a sweep did not fit `method`.
        """
        other = other or self
        directions_a, directions_b = self.by_layer(method), other.by_layer(method)
        all_directions = [*directions_a.values(), *directions_b.values()]
        fingerprints = {each.origin.fingerprint for each in all_directions if each.origin}
        if len(fingerprints) > 1 or len({len(each.vector) for each in all_directions}) > 1:
            raise InputError(f"{other.name!r} was probed on another model than {self.name!r}. Use one model for both.")
        rows = [(a, b, float(directions_a[a].unit @ directions_b[b].unit)) for a in directions_a for b in directions_b]
        table = pd.DataFrame(rows, columns=["layer", "other_layer", "cosine"])
        return View(table, partial(plots.plot_cosines, name=self.name, other=other.name))

    def tokens(self, lens: Lens, prompt: PromptLike, method: str | None = None) -> View:
        """Project each token of a prompt on each layer's direction.

        The projection is 0 at the negative class mean and 1 at the positive class mean. The first token is omitted: it
        is an attention sink, whose norm would dominate the plot.

        Args:
            lens: The model that the sweep was fitted on.
            prompt: The prompt. A string is rendered in the same way as the sweep's texts.
            method: A fitted method; by default the first.

        Returns:
            A view whose table has the columns `position`, `token`, `layer` and `projection`.

        Raises:
            InputError: If `prompt` has fewer than two tokens, `lens` is another model, or the sweep did not fit
                `method`.
        """
        if isinstance(prompt, str):
            prompt = Prompt(prompt) if self.rendering == "chat" else Prompt.raw(prompt)
        directions, ids = self.by_layer(method), lens.tokens(prompt)
        lens.check_direction(self.direction(method=method))
        if len(ids) < 2:
            raise InputError(f"prompt must have at least two tokens, since the first is omitted, got {len(ids)}.")
        stream, tokens = lens.capture([prompt], list(directions), All())[0], [lens.tokenizer.decode([i]) for i in ids]
        rows = [
            (position, tokens[position], layer, value)
            for index, (layer, direction) in enumerate(directions.items())
            for position, value in enumerate(direction.project(stream[1:, index]).tolist(), 1)
        ]
        table = pd.DataFrame(rows, columns=["position", "token", "layer", "projection"])
        return View(table, partial(plots.plot_token_projections, name=self.name))

    def _get_summary_row(self, method: str | None = None) -> pd.Series:
        fitted = self.summary["method"].tolist()
        if method is not None and method not in fitted:
            raise InputError(f"method must be one that this sweep fitted ({', '.join(fitted)}), got {method!r}.")
        return self.summary.iloc[0 if method is None else fitted.index(method)]

    def __repr__(self) -> str:
        estimate, low, high = self.held_out_auroc
        score = f"AUROC {estimate:.2f} [{low:.2f}, {high:.2f}]"
        return f"Sweep({self.name!r}, {self.reading}, best layer {self.best_layer}, {score})"

    def _repr_html_(self) -> str:
        return render_notebook_html(self.summary, self.plot())
