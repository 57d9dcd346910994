"""The figure theme, and label escaping."""

import html
import textwrap

import pandas as pd
import plotly.graph_objects as go

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
"""Okabe and Ito's palette, which is colour-blind safe."""
DIVERGING = ["#2166AC", "#92C5DE", "#F7F7F7", "#F4A582", "#B2182B"]
SEQUENTIAL = "Viridis"
GREY = "#8A8F98"
REFERENCE_LINE = {"color": GREY, "dash": "dot", "width": 1}

_AXIS = {
    "showline": True,
    "linecolor": "#444444",
    "ticks": "outside",
    "gridcolor": "#ECEDEF",
    "zeroline": False,
    "automargin": True,
    "title": {"standoff": 8, "font": {"size": 13}},
}
THEME = go.layout.Template(
    layout={
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 13, "color": "#1B1F24"},
        "title": {"x": 0.01, "xanchor": "left", "yref": "container", "y": 1, "yanchor": "top", "pad": {"t": 18}},
        "title_font_size": 16,
        "colorway": COLOURS,
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 20, "r": 20, "t": 80, "b": 20},
        "hovermode": "closest",
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
)


def escape_label(text: object) -> str:
    """Escape a label, since plotly interprets tags as HTML, `$` as TeX and `%{` as a placeholder.

    Args:
        text: The label. It is converted with `str`.

    Returns:
        A string that plotly displays literally.
    """
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def wrap_label(label: object, width: int) -> str:
    """Wrap an escaped label into lines of at most `width` characters."""
    return "<br>".join(map(escape_label, textwrap.wrap(html.unescape(str(label)), width)))


def truncate_label(label: object, width: int = 56) -> str:
    """Truncate an escaped label to `width`. The middle is removed, since labels often differ at their ends."""
    text = html.unescape(str(label))
    return str(label) if len(text) <= width else escape_label(f"{text[: width // 2 - 1]}…{text[-width // 2 :]}")


def escape_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `table` with `escape_label` applied to its text columns."""
    result = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        result[name] = table[name].astype(object).map(escape_label, na_action="ignore")
    return result


def apply_theme(figure: go.Figure, title: str, height: int = 420) -> go.Figure:
    """Apply the theme and title in place, and remove plotly's button that uploads the figure's data.

    Args:
        figure: The figure to modify.
        title: The unescaped title.
        height: The figure's height in pixels.

    Returns:
        The same figure.
    """
    figure.update_layout(modebar_remove=["sendChartToCloud"])
    return figure.update_layout(template=THEME, title_text=wrap_label(escape_label(title), 105), height=height)
