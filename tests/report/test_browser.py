import shutil

import pandas as pd
import plotly.graph_objects as go
import pytest
from report import synthetic_runs

from sbb_lens import plots, report
from sbb_lens.rendering.blocks import Chart, Table
from sbb_lens.rendering.export import save_figure

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")

IMAGE_TAG = "<img src=x onerror=alert(1)>"
NAMES = ["</script>", IMAGE_TAG, "$x$", "1990"]


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser):
    """Opens a file offline in a 390-pixel viewport. Any console error, dialog or request fails the test."""
    page, errors = browser.new_context(offline=True, viewport={"width": 390, "height": 800}).new_page(), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))

    def open_file(path):
        allowed_prefixes = (path.as_uri(), "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_file
    page.context.close()
    assert errors == []


@pytest.fixture(scope="module")
def runs_with_markup(tmp_path_factory):
    directory, suite = (
        tmp_path_factory.mktemp("markup"),
        synthetic_runs.SUITE | {"groups": {IMAGE_TAG: NAMES}, "controls": {}},
    )
    first = synthetic_runs.write_run(
        directory / "a",
        suite,
        name=IMAGE_TAG,
        biased_category=IMAGE_TAG,
        expressed=4,
        latent=4,
        tables=synthetic_runs.build_search_tables(),
    )
    return first, synthetic_runs.write_run(
        directory / "b", suite, name="$x$", tables=synthetic_runs.build_damage_table()
    )


@pytest.mark.parametrize("kind", ["report", "comparison"])
def test_page_loads_offline_and_escapes_names(open_page, runs_with_markup, tmp_path, kind):
    page = open_page(
        report.write_report(runs_with_markup[0])
        if kind == "report"
        else report.compare(runs_with_markup, tmp_path / "out")
    )
    assert page.locator(".main-svg").count() == 0  # figures render only when scrolled into view
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    for target in page.locator(".chart, .table").all():
        target.evaluate("target => target.scrollIntoView()")
        target.locator(".main-svg, table").first.wait_for(state="attached")
    assert IMAGE_TAG in page.locator("h1").inner_text() and IMAGE_TAG in page.locator("ul").first.inner_text()
    cells, ticks = (page.locator(part).all_text_contents() for part in ("td", ".xtick text, .ytick text"))
    for name in NAMES:
        assert any(name in tick for tick in ticks) and any(name in cell for cell in cells)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_table_paginates_searches_filters_and_sorts(open_page, tmp_path):
    data = pd.DataFrame({"n": range(40), "kind": ["odd" if n % 2 else "even" for n in range(40)], "gap": float("nan")})
    (path := tmp_path / "page.html").write_text(report.render_page("A table", [Table(data, filters=["kind"])]), "utf-8")
    page = open_page(path)
    first = page.locator("tbody td:first-child")
    page.get_by_role("button", name="Next").click()
    assert first.all_inner_texts() == [str(n) for n in range(15, 30)]
    page.get_by_label("kind").select_option(label="odd")
    page.get_by_label("Search").fill("3")
    for _ in range(2):
        page.get_by_role("button", name="n", exact=True).click()
    assert first.all_inner_texts() == ["39", "37", "35", "33", "31", "23", "13", "3"]


@pytest.mark.parametrize("writer", ["save_figure", "write_html", "page"])
def test_figure_has_no_upload_button(writer, open_page, tmp_path):
    data, path = pd.DataFrame({"x": [1, 2], "y": [3, 4]}), tmp_path / "figure.html"
    figure = plots.lines(data, "x", "y", title="Title", labels={"x": "x", "y": "y"})
    if writer == "save_figure":
        save_figure(go.Figure(go.Scatter(data.to_dict("list"))), data, tmp_path, "figure")
    elif writer == "write_html":
        figure.write_html(path)
    else:
        path.write_text(report.render_page("Title", [Chart("figure", figure, data)]), "utf-8")
    buttons = open_page(path).locator(".modebar-btn")
    buttons.first.wait_for(state="attached")
    titles = " ".join(buttons.evaluate_all("buttons => buttons.map(button => button.dataset.title)"))
    assert "Zoom" in titles and "Share" not in titles
