"""The blocks of a page. All text is unescaped: the template escapes it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go


@dataclass(frozen=True, eq=False)
class Chart:
    """A figure with its data.

    Attributes:
        name: The file name's stem on export.
        figure: The plotly figure.
        data: The plotted table, exported as CSV.
        caption: The text below the figure.
    """

    name: str
    figure: go.Figure
    data: pd.DataFrame
    caption: str = ""


@dataclass(frozen=True, eq=False)
class Table:
    """A table. A long one is paginated and has a search box.

    Attributes:
        data: The rows. Column names are displayed unchanged.
        caption: The text above the table.
        filters: The columns that get a drop-down filter.
    """

    data: pd.DataFrame
    caption: str = ""
    filters: Sequence[str] = ()


@dataclass(frozen=True)
class Bullets:
    """A bulleted list.

    Attributes:
        items: The text of each item.
    """

    items: Sequence[str]


@dataclass(frozen=True)
class Section:
    """A heading with nested blocks.

    Attributes:
        title: The heading.
        blocks: The content. A `str` is a paragraph.
        collapsed: Whether the content is hidden until the heading is clicked.
    """

    title: str
    blocks: Sequence["Block"]
    collapsed: bool = False


type Block = str | Bullets | Chart | Table | Section


def iter_charts(blocks: Sequence[Block]) -> Iterator[Chart]:
    """Yield every chart in `blocks`, including those in nested sections."""
    for block in blocks:
        if isinstance(block, Section):
            yield from iter_charts(block.blocks)
        elif isinstance(block, Chart):
            yield block
