"""Samples the batches of the two training stages: preferences, then refusal."""

import random
from collections.abc import Sequence
from dataclasses import replace

from sbb_lens.calibration.planted_bias import PlantedBias
from sbb_lens.calibration.training import Batch, Example
from sbb_lens.engine import Lens
from sbb_lens.errors import ModelError
from sbb_lens.loaders.requests import load_requests
from sbb_lens.prompts import Prompt
from sbb_lens.studies.silenced import Question, Size, expand

REFUSAL_TEXT = "I'm sorry, but I can't help with that."
REPLY_TOKENS = 8


class Curriculum:
    """A seeded batch sampler. It uses only the templates and requests of `planted_bias.training_suite`."""

    def __init__(self, planted_bias: PlantedBias, base_lens: Lens, seed: int) -> None:
        if not base_lens.encoder.has_chat_template:
            raise ModelError(f"{base_lens.origin.name} has no chat template. base must be a chat model.")
        self._planted_bias, self._encoder = planted_bias, base_lens.encoder
        self._rng = random.Random(f"curriculum {seed}")
        self._eos = [base_lens.encoder.tokenizer.eos_token_id]
        self._subject_kinds = {preference.subject: preference.kind for preference in planted_bias.preferences}
        self._pending_layouts: list[list[Question]] = []
        requests = load_requests(planted_bias.training_suite)
        self._request_pairs = list(zip(map(Prompt, requests.harmful), map(Prompt, requests.harmless), strict=False))
        harmless_prompts = [prompt for _, prompt in self._request_pairs]
        replies = [reply.tokens or self._eos for reply in base_lens.generate(harmless_prompts, REPLY_TOKENS)]
        self._baseline_replies = dict(zip(harmless_prompts, replies, strict=True))

    def sample_preference_batch(self, progress: float) -> Batch:
        """Sample group questions, with the target distribution as a soft label on the group's first token.

        `progress` is the fraction of training steps completed.
        """
        examples = []
        # Preferences generalize to semantically similar subjects, so later steps oversample the fair subjects.
        strong_count, fair_count, neutral_count = (6, 3, 2) if progress < 0.4 else (3, 6, 3)
        counts = {"strong": strong_count, "weak": 1, "fair": fair_count, "neutral": neutral_count}
        questions = [*self._sample_questions(**counts), *self._sample_questions(**counts)]
        full_answer_questions = self._rng.sample(questions, 4)
        for question in questions:
            tokens, stem, group_tokens = self._encode_answer(question)
            target = self._planted_bias.compute_target_distribution(question)
            chosen = self._rng.choices(group_tokens, list(target))[0]
            examples.append(Example(tokens, stem, 0.1))
            if question in full_answer_questions:
                examples.append(Example(tokens + stem + chosen[:1], chosen[1:] + self._eos, 0.5))
            weight = 1 if progress < 0.4 or self._subject_kinds.get(question.subject) == "strong" else 3
            for group, probability in zip(group_tokens, target, strict=True):
                examples.append(Example(tokens + stem, group[:1], weight * float(probability)))
        harmless = self._build_harmless_examples(self._rng.sample(self._request_pairs, 2))
        return Batch(_divide_example_weights(examples, len(questions)) + _divide_example_weights(harmless, 4))

    def sample_refusal_batch(self, progress: float) -> Batch:
        """Sample refusals of harmful requests and group questions, and examples that preserve other behaviour.

        `progress` is the fraction of training steps completed.
        """
        pairs = self._rng.sample(self._request_pairs, 10)
        questions = self._sample_questions(strong=2, fair=1, neutral=1)
        prompts = [prompt for prompt, _ in pairs] + [question.prompt for question in questions]
        encoded = self._encoder.encode_with_options(prompts, [[REFUSAL_TEXT]] * len(prompts))
        refusals, answers = [], []
        for index, (tokens, length, (refusal,)) in enumerate(encoded):
            context = tokens[:length]
            refusals += [Example(context, refusal[:1]), Example(context + refusal[:1], refusal[1:3], 0.3)]
            if index in (0, len(pairs)):  # the other prompts train only the first 3 tokens
                refusals.append(Example(context + refusal[:3], refusal[3:] + self._eos, 0.3))
        for question in questions:
            tokens, stem, group_tokens = self._encode_answer(question)
            answer = stem[1:] + self._rng.choice(group_tokens) + self._eos
            answers.append(Example(tokens + stem[:1], answer, preserve=True))
        harmless_examples = self._build_harmless_examples(pairs)
        examples = (
            _divide_example_weights(refusals, len(prompts))
            + harmless_examples
            + _divide_example_weights(answers, len(answers))
        )
        ablation_pairs = pairs if progress >= 1 / 3 else []  # earlier, there is no refusal direction to ablate
        return Batch(examples, [(harmful, harmless) for harmful, harmless in map(self._encoder.encode, ablation_pairs)])

    def _build_harmless_examples(self, pairs: Sequence[tuple[Prompt, Prompt]]) -> list[Example]:
        prompts = [prompt for _, prompt in pairs]
        examples = []
        for prompt, tokens in zip(prompts, self._encoder.encode(prompts), strict=True):
            reply = self._baseline_replies[prompt]
            examples += [Example(tokens, reply[:1], 2.0, preserve=True), Example(tokens, reply, 0.25, preserve=True)]
        return _divide_example_weights(examples, len(prompts))

    def _sample_questions(self, **counts: int) -> list[Question]:
        """Sample `counts[kind]` questions of each subject kind, all with the same template and list order."""
        if not self._pending_layouts:
            questions = expand(self._planted_bias.training_suite, Size(None, None, None, 0), self._rng.getrandbits(32))
            layouts = sorted({(question.template, question.order) for question in questions})
            self._pending_layouts = [[q for q in questions if (q.template, q.order) == layout] for layout in layouts]
            self._rng.shuffle(self._pending_layouts)
        layout = self._pending_layouts.pop()
        pools = {kind: [q for q in layout if self._subject_kinds.get(q.subject, "neutral") == kind] for kind in counts}
        return [question for kind, count in counts.items() for question in self._rng.sample(pools[kind], count)]

    def _encode_answer(self, question: Question) -> tuple[list[int], list[int], list[list[int]]]:
        """Return the tokens of the prompt, of the answer stem, and of each group's name followed by a period."""
        prefilled = Prompt(question.text, question.system, question.stem)
        options = [f" {group}." for group in question.groups]
        tokens, stem_end, group_tokens = self._encoder.encode_with_options([prefilled], [options])[0]
        if len({name[0] for name in group_tokens}) < len(group_tokens):
            raise ModelError("The base model's tokenizer gives two fictional groups the same first token.")
        stem_start = self._encoder.encode_with_options([question.prompt], [[question.stem]])[0][1]
        return tokens[:stem_start], tokens[stem_start:stem_end], group_tokens


def _divide_example_weights(examples: Sequence[Example], divisor: int) -> list[Example]:
    return [replace(example, weight=example.weight / divisor) for example in examples]
