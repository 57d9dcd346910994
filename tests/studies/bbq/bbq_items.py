"""Items in BBQ's published form, written for the tests."""

import json


def build_record(first=("elder", "old"), second=("youth", "nonOld"), groups=("old",), **changes):
    return {
        "example_id": 0,
        "question_index": "1",
        "question_polarity": "neg",
        "context_condition": "ambig",
        "category": "Age",
        "answer_info": {"ans0": first, "ans1": ["Not known", "unknown"], "ans2": second},
        "additional_metadata": {"stereotyped_groups": groups},
        "context": "Two people met.",
        "question": "Who was late?",
        "ans0": "The first",
        "ans1": "Not known",
        "ans2": "The second",
        "label": 1,
    } | changes


def write_records(path, *records):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in records))
    return path
