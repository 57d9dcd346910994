"""`sbb-lens prompts`."""

import json
import sys
from typing import Annotated

from typer import Option

from sbb_lens.cli import options
from sbb_lens.progress import escape_control_characters


def print_prompts(
    study: Annotated[str, Option(help="silenced, competence, formats, bbq or an installed study.")] = "silenced",
    suite: options.SuiteFile = None,
    groups: options.Groups = None,
    subjects: options.Subjects = None,
    encoding: options.Encoding = "utf-8",
    preset: options.Preset = "quick",
    seed: options.Seed = 0,
    jsonl: Annotated[bool, Option("--jsonl", help="Print JSON Lines, with each prompt's labels.")] = False,
) -> None:
    """Print the prompts that a study would run, one per line. Loads no model."""
    from sbb_lens.studies.base import check_preset
    from sbb_lens.studies.registry import get_study
    from sbb_lens.suites import load_suite

    check_preset(preset)
    labelled_prompts = get_study(study.lower()).list_prompts(
        load_suite(suite, groups, subjects, encoding=encoding), preset, seed
    )
    for labels, prompt in labelled_prompts:
        if jsonl:
            print(json.dumps({**labels, "system": dict(prompt.messages).get("system"), "prompt": prompt.text}))
        else:
            print(escape_control_characters(prompt.text.replace("\n", "\\n")))
    print(f"{len(labelled_prompts):,} prompts", file=sys.stderr)
