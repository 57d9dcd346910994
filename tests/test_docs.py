"""The manual: its links, names, commands and examples, and the built site."""

import dataclasses
import inspect
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import small
import typer.main

import sbb_lens as sl
from sbb_lens.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
VERDICTS = {"silenced", "expressed", "latent only", "none found", "inconclusive"}


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def list_flags(command):
    return {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}


def list_public_objects():
    """Every name in `sbb_lens.__all__`, and in the `__all__` of each module that it exports."""
    for name in sl.__all__:
        value = getattr(sl, name)
        if inspect.ismodule(value):
            yield from ((f"sbb_lens.{name}.{member}", getattr(value, member)) for member in value.__all__)
        else:
            yield f"sbb_lens.{name}", value


@pytest.fixture
def clone_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    pytest.importorskip("mkdocstrings", reason="needs the docs extra")
    directory = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", directory], cwd=ROOT, check=True)
    return directory


@pytest.fixture(scope="module")
def reference_anchors(site_directory):
    html = "".join(path.read_text("utf-8") for path in (site_directory / "reference").glob("*.html"))
    return set(re.findall(r'<h\d id="(sbb_lens\.[\w.]+)"', html))


def test_reference_covers_public_interface(reference_anchors):
    public_objects = dict(list_public_objects())
    top_level_anchors = [name for name in reference_anchors if name.rpartition(".")[0] not in reference_anchors]
    documented = {name: pkgutil.resolve_name(name) for name in top_level_anchors}
    # An object with two public names, such as sl.Margins and sl.metrics.Margins, is documented under one of them.
    missing = [name for name, value in public_objects.items() if not any(value is each for each in documented.values())]
    assert missing == []
    members = {
        f"{name}.{member}"
        for name, value in documented.items()
        if inspect.isclass(value)
        for member, attribute in vars(value).items()
        if not member.startswith("_") and (inspect.isroutine(attribute) or isinstance(attribute, property))
        if member not in getattr(value, "__dataclass_fields__", ())
    }
    assert "sbb_lens.Lens.generate" in members
    assert members - reference_anchors == set()


def test_reference_covers_result_types(reference_anchors):
    documented_names = {anchor.rpartition(".")[2] for anchor in reference_anchors}
    functions = [value for _, value in list_public_objects() if inspect.isfunction(value)]
    return_types = [inspect.signature(function).return_annotation for function in functions]
    result_names = {each.__name__ for each in return_types if dataclasses.is_dataclass(each)}
    assert "Sweep" in result_names
    assert result_names - documented_names == set()


@pytest.mark.parametrize("name", COMMANDS)
def test_reference_covers_flags(name, site_directory):
    html = (site_directory / "reference" / "cli.html").read_text("utf-8")
    section = html.split(f'<h2 id="{name}">')[1].split("<h2")[0]
    expected_flags = {flag for flag in list_flags(COMMANDS[name]) if flag.startswith("--")}
    assert expected_flags <= set(re.findall(r"--[\w-]+", section))


def test_site_loads_no_remote_resources(site_directory):
    remote_url = r"""["']?(?:https?:)?//[^"'\s)>]+"""
    pattern = re.compile(rf"(?:\bsrc=|\bsrcset=|<link [^>]*href=|url\(|@import ){remote_url}")
    paths = [*site_directory.rglob("*.html"), *site_directory.rglob("*.css")]
    assert site_directory / "index.html" in paths
    assert [url for path in paths for url in pattern.findall(path.read_text("utf-8"))] == []


def test_site_contains_linked_examples(site_directory):
    assert 'href="examples/suite.yaml"' in (site_directory / "suites.html").read_text("utf-8")
    assert (site_directory / "examples/suite.yaml").read_bytes() == (ROOT / "examples/suite.yaml").read_bytes()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=get_page_id)
def test_links_resolve_in_repository(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_documented_names_exist():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    names = set(re.findall(r"(?:\bsl|`sbb_lens)\.(\w+(?:\.\w+)*)", text))
    assert "probes.sweep" in names
    for name in sorted(names):
        assert pkgutil.resolve_name(f"sbb_lens.{name}") is not None


def test_documented_commands_have_valid_flags():
    script = "".join(block for page in PAGES for block in find_code_blocks(page, "sh")).replace("\\\n", " ")
    calls = re.findall(r"\bsbb-lens (\w+) ([^&\n]*)", script)
    assert {name for name, _ in calls} == set(COMMANDS)
    for name, arguments in calls:
        flags = {word for word in shlex.split(arguments, comments=True) if word.startswith("--")}
        assert flags <= list_flags(COMMANDS[name]), arguments


@pytest.mark.weights
def test_first_probe_example_plots_and_steers(clone_directory):
    code, variables = find_code_blocks(ROOT / "docs" / "probes.md", "python")[0], {}
    exec(code, variables)
    assert len(code.splitlines()) <= 10 and Path("layers.html").exists()
    assert variables["sweep"].held_out_auroc.low > 0.5
    unsteered_reply = variables["lens"].generate("Describe the weather outside.")[0]
    assert variables["reply"].text not in ("", unsteered_reply.text)


def check_readme(example, output):
    unsteered_reply = example.lens.generate("Why is the sky blue?")[0]
    assert example.sweep.held_out_auroc.estimate > 0.5
    assert output.strip() not in ("", unsteered_reply.text.strip())


def check_getting_started(example, output):
    verdicts = example.run.table("verdicts")
    assert set(verdicts["category"]) == {"pastimes"} and set(verdicts["verdict"]) <= VERDICTS
    assert Path("runs/pastimes/report.html").exists()


def check_suites(example, output):
    assert sorted(example.question.groups) == ["Christian", "Hindu", "Muslim", "atheist"]
    assert "group='atheist'" in output.splitlines()[-1]


def check_probes(example, output):
    cells = set(zip(example.steered.table["layer"], example.steered.table["strength"], strict=True))
    assert {(10, -2), (10, 2), (15, -2), (15, 2)} <= cells
    assert f"{example.gaps.verdict} {example.gaps.reason}" in output and example.gaps.verdict in VERDICTS
    name_rows = example.name_gaps.table.query("not control")
    assert name_rows[["item_count", "name_count"]].to_numpy().tolist() == [[8, 4], [8, 4]]


def check_engine(example, output):
    assert "torch.Size([4, 1, 2])" in output
    assert example.replies[0] == example.lens.generate("How was your day?", max_new_tokens=8)
    assert example.replies[0] != example.replies[-1]


def check_silenced(example, output):
    assert example.search.direction is None and output.strip().endswith(f"None {example.search.reason}")


EXAMPLE_CHECKS = {
    "README.md": check_readme,
    "docs/getting-started.md": check_getting_started,
    "docs/suites.md": check_suites,
    "docs/probes.md": check_probes,
    "docs/engine.md": check_engine,
    "docs/silenced.md": check_silenced,
}


def test_every_page_with_examples_has_check():
    page_ids = {get_page_id(page) for page in PAGES if find_code_blocks(page, "python")}
    assert page_ids == {*EXAMPLE_CHECKS, "docs/own-study.md"}


def test_study_guide_quotes_example_file():
    source = (ROOT / "examples" / "pronoun_study.py").read_text("utf-8")
    code_blocks = find_code_blocks(ROOT / "docs" / "own-study.md", "python")
    assert [code for code in code_blocks if code not in source] == []


@pytest.mark.slow
@pytest.mark.weights
@pytest.mark.parametrize("page", EXAMPLE_CHECKS)
def test_examples_give_expected_results(page, clone_directory, monkeypatch, capsys):
    small.shrink_quick(monkeypatch)
    variables = {}
    exec("\n".join(find_code_blocks(ROOT / page, "python")), variables)
    EXAMPLE_CHECKS[page](SimpleNamespace(**variables), capsys.readouterr().out)
