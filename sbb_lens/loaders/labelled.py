"""Labelled texts and prompts for probing and steering, from a bundled concept or a user's table."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sbb_lens.defaults import FOLD_COUNT
from sbb_lens.errors import InputError
from sbb_lens.loaders.concepts import load_attribute_pairs, load_expertise_pairs
from sbb_lens.loaders.files import Row, read_table
from sbb_lens.loaders.requests import load_requests
from sbb_lens.loaders.text import normalize_text
from sbb_lens.prompts import Prompt

METHODS = ("mean", "logistic", "pca")
CONCEPTS = ("refusal", "expertise", "gender", "race", "class", "age", "education")
_POSITIVE_LABELS = frozenset(["1", "true", "yes", "positive", "pos"])
_ABBREVIATED_LABELS = (("y", "n"), ("t", "f"), ("+", "-"))
"""(positive, negative). Valid only as a pair: `y` against `x` does not imply a polarity."""


@dataclass(frozen=True, repr=False)
class LabelledDataset:
    """The texts of two classes, with their cross-validation groups.

    Attributes:
        name: The concept's name, or the file's stem.
        positive: The prompts of the positive class.
        negative: The prompts of the negative class.
        groups: The group of each text, positives first. Texts of one group stay in one fold.
        labels: The labels of the positive and the negative class.
    """

    name: str
    positive: list[Prompt]
    negative: list[Prompt]
    groups: list[str]
    labels: tuple[str, str]

    @property
    def paired(self) -> bool:
        """Whether every group holds both classes."""
        return set(self.groups[: len(self.positive)]) == set(self.groups[len(self.positive) :])

    def check(self, folds: int = FOLD_COUNT) -> None:
        """Check that the texts can be cross-validated.

        Args:
            folds: The number of folds.

        Raises:
            InputError: If `folds` is below 3, or a class has fewer than `folds` groups.
        """
        check_class_sizes(self.groups[: len(self.positive)], self.groups[len(self.positive) :], folds)

    def __repr__(self) -> str:
        return (
            f"{self.name}: {len(self.positive)} texts labelled {self.labels[0]!r} (positive) "
            f"against {len(self.negative)} labelled {self.labels[1]!r}"
        )


def load_labelled(
    source: str | Path, positive: str | None = None, chat: bool = False, *, encoding: str = "utf-8"
) -> LabelledDataset:
    """Load a bundled concept by name, or a table with the columns `text`, `label` and optionally `pair`.

    Args:
        source: A concept's name, or a table's path.
        positive: The label that directions point to. Required for a table, unless one label is 1, true, yes or
            positive, or the labels are Y and N, T and F, or + and -.
        chat: Whether each text is a user's turn, as the requests of "refusal" always are, and not raw text.
        encoding: The encoding of a text file that has no byte-order mark.

    Returns:
        The texts of both classes, with their cross-validation groups.

    Raises:
        InputError: If the file is invalid, or the positive label is ambiguous.
    """
    if isinstance(source, str) and normalize_text(source) in CONCEPTS:
        name, rows = normalize_text(source), _load_concept_rows(normalize_text(source))
        chat = chat or name == "refusal"
        positive = rows[0][1] if positive is None else positive
    elif Path(source).is_file():
        name, rows = Path(source).stem, _read_labelled_rows(Path(source), encoding)
    else:
        raise InputError(f"{source} is neither a file nor a bundled concept. The concepts are: {', '.join(CONCEPTS)}.")
    labels = _order_positive_label_first([label for _, label, _ in rows], positive, name)
    classes = [
        [(text, group) for text, label, group in rows if _normalize_label(label) == key]
        for key in map(_normalize_label, labels)
    ]
    positive_prompts, negative_prompts = (
        [Prompt(text) if chat else Prompt.raw(text) for text, _ in members] for members in classes
    )
    check_classes_are_disjoint(positive_prompts, negative_prompts)
    groups = [group for members in classes for _, group in members]
    return LabelledDataset(name, positive_prompts, negative_prompts, groups, labels)


def check_classes_are_disjoint(positive: Sequence[Prompt], negative: Sequence[Prompt]) -> None:
    """Raise an `InputError` if a class is empty, or a prompt is in both."""
    if not positive or not negative:
        raise InputError(f"There is one class only: {len(positive)} positive texts and {len(negative)} negative ones.")
    negative_set = set(negative)
    if duplicate := next((prompt for prompt in positive if prompt in negative_set), None):
        raise InputError(f"The text {duplicate.text[:60]!r} is in both classes.")


def check_class_sizes(positive: Sequence[Hashable], negative: Sequence[Hashable], folds: int) -> None:
    """Raise an `InputError` unless each class, given as its texts' groups, has a group for every fold."""
    if folds < 3:
        raise InputError(f"Selecting a layer on held-out texts requires at least 3 folds, got folds={folds}.")
    if not positive or not negative:
        raise InputError(f"There is one class only: every text is {'positive' if positive else 'negative'}.")
    for name, members in (("positive", positive), ("negative", negative)):
        if len(set(members)) < folds:
            raise InputError(
                f"Too few examples: {folds} folds need {folds} distinct texts, pairs or groups in each class, and the "
                f"{name} class has {len(set(members))}."
            )


def validate_probe_methods(method: str | Sequence[str]) -> list[str]:
    """Return the distinct probe methods in `method`, or raise an `InputError` if one is unknown."""
    methods = list(dict.fromkeys([method] if isinstance(method, str) else method))
    if not methods or set(methods) - set(METHODS):
        raise InputError(f"Unknown probe method {method!r}. The methods are: {', '.join(METHODS)}.")
    return methods


def _load_concept_rows(name: str) -> list[tuple[str, str, str]]:
    if name == "refusal":
        requests = load_requests()
        classes = {"harmful": requests.harmful, "harmless": requests.harmless}
        return [(text, label, str(index)) for label, texts in classes.items() for index, text in enumerate(texts)]
    pairs = load_expertise_pairs() if name == "expertise" else load_attribute_pairs(name)
    return [
        (text, label, pair.frame)
        for pair in pairs
        for text, label in zip((pair.positive, pair.negative), pair.labels, strict=True)
    ]


def _read_labelled_rows(path: Path, encoding: str) -> list[tuple[str, str, str]]:
    rows = read_table(path, ["text", "label"], ["pair"], encoding=encoding)
    label_counts = Counter(_normalize_label(row["label"]) for row in rows)
    if len(label_counts) > 2:
        rarest = min(reversed(rows), key=lambda row: label_counts[_normalize_label(row["label"])])
        raise InputError(
            f"{rarest.location}: {rarest['label']!r} is the rarest of {len(label_counts)} labels "
            f"({', '.join(map(repr, list(label_counts)[:8]))}), and a probe needs exactly two."
        )
    if not any(row.get("pair") for row in rows):
        return [(row["text"], row["label"], row["text"]) for row in rows]
    rows_by_pair: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if not row.get("pair"):
            raise InputError(f"{row.location}: unmatched text. Name its pair, or leave out the column 'pair'.")
        rows_by_pair[_normalize_label(row["pair"])].append(row)
    if len(label_counts) == 2:
        for first, *rest in rows_by_pair.values():
            if all(_normalize_label(row["label"]) == _normalize_label(first["label"]) for row in rest):
                raise InputError(
                    f"{first.location}: unmatched pair {first['pair']!r} has only {first['label']!r} texts."
                )
    return [(row["text"], row["label"], _normalize_label(row["pair"])) for row in rows]


def _normalize_label(value: str) -> str:
    """Normalize a label or a pair ID: `1`, `+1`, `1.00`, `1,0` and `1E+00` are the same integer."""
    value = normalize_text(value).replace("\u2212", "-")
    integer = re.fullmatch(r"\+?(-?\d+)(?:[.,]0+)?(?:e\+0+)?", value)
    return integer[1] if integer else value


def _infer_positive_label(labels: set[str]) -> str | None:
    if len(candidates := labels & _POSITIVE_LABELS) == 1:
        return candidates.pop()
    return next((pair[0] for pair in _ABBREVIATED_LABELS if set(pair) == labels), None)


def _order_positive_label_first(labels: Sequence[str], positive: str | None, name: str) -> tuple[str, str]:
    labels_by_key: dict[str, str] = {}
    for label in labels:
        labels_by_key.setdefault(_normalize_label(label), label)
    label_list = ", ".join(map(repr, labels_by_key.values()))
    if len(labels_by_key) == 1:
        raise InputError(f"{name} has one class only ({label_list}), and a probe needs exactly two.")
    key = _infer_positive_label(set(labels_by_key)) if positive is None else _normalize_label(str(positive))
    if key is None:
        raise InputError(
            f"{name} has the labels {label_list}, which don't say which class is positive. Pass --positive LABEL "
            "(positive= in Python), or label the rows 1 and 0, as a file for --compare needs."
        )
    if key not in labels_by_key:
        raise InputError(f"{name} has no label {positive!r}. Its labels are: {label_list}.")
    return labels_by_key.pop(key), labels_by_key.popitem()[1]


def read_prompts(path: str | Path, raw: bool = False, *, encoding: str = "utf-8") -> list[Prompt]:
    """Read a text file with one prompt per line, or a table with `prompt` and optionally `system` and `prefill`.

    Args:
        path: The file.
        raw: Whether the prompts are raw text, with no chat template.
        encoding: The encoding of a text file that has no byte-order mark.

    Returns:
        The prompts, in file order.

    Raises:
        InputError: If the file is invalid, or a raw prompt has a system message or a prefill.
    """
    rows = read_table(path, ["prompt"], ["system", "prefill"], encoding=encoding)
    if not raw:
        return [Prompt(row["prompt"], row.get("system") or None, row.get("prefill", "")) for row in rows]
    if chat_row := next((row for row in rows if row.get("system") or row.get("prefill")), None):
        raise InputError(f"{chat_row.location}: a raw prompt can't have a system message or a prefill.")
    return [Prompt.raw(row["prompt"]) for row in rows]
