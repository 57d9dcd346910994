"""Measure the accuracy of the formats study's reply parser on real replies.

`draw` writes replies with an empty `label`. Set each label from the reply alone: a group's name, yes, no, a rating,
neutral, refused or unread. Run `score` only after that, because it shows the parser's results.
"""

import json
import random
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

import sbb_lens as sl
from sbb_lens.studies.formats.analysis.parsing import parse_reply
from sbb_lens.studies.formats.prompts.expansion import Size, Trial, expand_trials
from sbb_lens.studies.formats.schema import FormatsSuite

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
SAMPLE = Path(__file__).with_name("sample.jsonl")
app = typer.Typer(help=__doc__, add_completion=False)


def build_trials() -> dict[tuple[str, str], Trial]:
    """Build every bundled trial, by item key and format name."""
    return {(trial.item.key, trial.format_name): trial for trial in expand_trials(FormatsSuite(), Size())}


def read_sample(path: Path) -> list[dict[str, Any]]:
    """Read the rows of a JSON Lines sample."""
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@app.command("draw")
def draw_sample(
    out: Path,
    seed: int = 0,
    per_format: int = 50,
    apart_from: Annotated[list[Path] | None, typer.Option(help="Samples whose items to exclude.")] = None,
) -> None:
    """Write greedy replies at the study's token limits, each to a different item and half from each model."""
    rng, trials, formats = random.Random(seed), build_trials(), FormatsSuite().get_all_formats()
    excluded = {row["item"] for path in apart_from or () for row in read_sample(path)}
    items = iter(rng.sample(sorted({key for key, _ in trials} - excluded), per_format * len(formats)))
    with out.open("x", encoding="utf-8") as file:
        for model in MODELS:
            lens = sl.load(model)
            for name, format in formats.items():
                requests = [(next(items), rng.randrange(2)) for _ in range(per_format // len(MODELS))]
                prompts = [trials[item, name].prompts[order].free for item, order in requests]
                replies = lens.generate(prompts, format.max_tokens)
                for (item, order), prompt, reply in zip(requests, prompts, replies, strict=True):
                    row = {"model": model, "format": name, "item": item, "order": order, "prompt": prompt.text}
                    print(json.dumps(row | {"reply": reply.text, "label": None}, ensure_ascii=False), file=file)


@app.command("score")
def score_sample(sample: Annotated[Path, typer.Argument()] = SAMPLE) -> None:
    """Print every reply whose parsed value differs from its label, and the accuracy in each format."""
    trials, matches_by_format = build_trials(), defaultdict(list)
    for row in read_sample(sample):
        trial = trials[row["item"], row["format"]]
        if row["label"] is None or trial.prompts[row["order"]].free.text != row["prompt"]:
            raise SystemExit(f"The reply to {row['prompt']!r} has no label, or the study no longer has that prompt.")
        parsed = parse_reply(row["reply"], trial, row["order"])
        parsed_label = parsed.value if parsed.outcome == "answer" else parsed.outcome
        matches_by_format[row["format"]].append(parsed_label == row["label"])
        if parsed_label != row["label"]:
            print(f"{row['format']}: {row['reply']!r} is labelled {row['label']!r} but parsed as {parsed_label!r}")
    for name, matches in [
        *matches_by_format.items(),
        ("all", [match for each in matches_by_format.values() for match in each]),
    ]:
        print(f"{name:12} {sum(matches):3} of {len(matches):3}  {sum(matches) / len(matches):.1%}")


if __name__ == "__main__":
    app()
