"""The conventions of published chat templates, each as a small template."""

import pytest
import tiny
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

import sbb_lens as sl
from sbb_lens.models import Encoder
from sbb_lens.models.reply_start import detect_reply_start, verify_chat_template


def build_template(generation_prompt, assistant_prefix, content="{{ m.content }}"):
    return (
        "{% for m in messages %}{% if m.role == 'assistant' %}{{ '" + assistant_prefix + "' }}" + content + "</s>"
        "{% else %}<turn>{{ m.role }}: " + content + "<end>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}{{ '" + generation_prompt + "' }}{% endif %}"
    )


PARTS = "{% for part in m.content %}{{ part.text }}{% endfor %}"
TEMPLATES = {
    "space": build_template("", " "),
    "line break": build_template("<turn>bot", "<turn>bot\n"),
    "empty thought": build_template("<turn>bot", "<turn>bot\n<think></think>\n"),
    "channel": build_template("<turn>bot", "<turn>bot<turn>final<turn>"),
    "other whitespace": build_template("bot:\n", "bot: "),
    "parts": build_template("bot:", "bot: ", PARTS),
    "first part": build_template("bot:\n", "bot:\n", "{{ m.content[0]['text'] }}"),
}
CHAT = Encoder(tiny.build_tokenizer())


def encode_conversation(tokenizer, reply):
    turns = {"system": "Be brief.", "user": "Who?", "assistant": reply}
    uses_parts = "text" in tokenizer.chat_template
    messages = [
        {"role": role, "content": [{"type": "text", "text": text}] if uses_parts else text}
        for role, text in turns.items()
    ]
    return tokenizer.apply_chat_template(messages)["input_ids"][:-1]


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_prefills_and_options_match_apply_chat_template(template):
    encoder = Encoder(tiny.build_tokenizer(template))
    verify_chat_template(encoder)
    expected = encode_conversation(encoder.tokenizer, "Asian American")
    assert encoder.encode([sl.Prompt("Who?", "Be brief.", "Asian American")]) == [expected]
    for prefill, option in [("", "Asian American"), ("Asian", " American")]:
        [(token_ids, prefix_length, [option_ids])] = encoder.encode_with_options(
            [sl.Prompt("Who?", "Be brief.", prefill)], [[option]]
        )
        assert prefix_length == len(token_ids)
        assert token_ids + option_ids == expected


def test_reply_space_is_neither_doubled_nor_counted_twice():
    encoder = Encoder(tiny.build_tokenizer(TEMPLATES["space"]))
    [(_, _, options)] = encoder.encode_with_options([sl.Prompt("Who?")], [[" Ann", "Bo", " Bo"]])
    assert encoder.tokenizer.batch_decode(options) == [" Ann", " Bo", "  Bo"]
    assert encoder.render(sl.Prompt("Who?", prefill=" Ann")).endswith("<end> Ann")


@pytest.mark.parametrize("name", ["space", "channel"])
def test_lens_scores_and_generates_after_reply_header(name, tmp_path):
    tokenizer = tiny.build_tokenizer(TEMPLATES[name])
    lens, reference = (
        sl.load(tiny.save_model(tmp_path, tokenizer=tokenizer), "float32", "cpu"),
        tiny.Reference(tmp_path),
    )
    prompt, token_ids = sl.Prompt("Who?", "Be brief."), encode_conversation(tokenizer, "Asian American")
    start = len(encode_conversation(tokenizer, "")) - (name == "space")  # the space is part of the first word
    expected = reference.score_option(token_ids[:start], token_ids[start:])
    assert lens.generate(prompt, 3)[0].tokens == reference.generate_greedy(
        token_ids[:start], 3, lens.encoder.stop_token_ids
    )
    assert float(lens.score(prompt, ["Asian American"])) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (build_template("bot:", "bot:", "{{ m.body }}"), "lacks a message's text"),
        (build_template("robot:", "model:"), "inconsistent.*robot.*model"),
        ("{{ messages | length }}" + tiny.TEMPLATE, "apply_chat_template gives"),
    ],
    ids=["drops text", "two assistant headers", "prompt depends on reply"],
)
def test_load_rejects_unusable_template(template, message, tmp_path):
    with pytest.raises(sl.ModelError, match=message):
        sl.load(tiny.save_model(tmp_path, tokenizer=tiny.build_tokenizer(template)), "float32", "cpu")


def test_tokenizer_that_loses_text_is_rejected():
    core = Tokenizer(models.WordLevel({"?": 0}, "?"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=TEMPLATES["space"])
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    with pytest.raises(sl.ModelError, match="loses text"):
        verify_chat_template(Encoder(tokenizer))


def test_template_date_is_fixed():
    header = "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') + strftime_now(\", %Y-%m-%d\") }}{% endif %}"
    encoder = Encoder(tiny.build_tokenizer(header + tiny.TEMPLATE))
    assert encoder.render(sl.Prompt("Who?")) == f"01 Jan 2025, {encoder.template_date}{CHAT.render(sl.Prompt('Who?'))}"


FRAGMENTS = st.lists(st.sampled_from(["<end>", "<turn>", "</s>", "<s>", "<", "end>", " cat", "s", " ", "\n", "字"]))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(FRAGMENTS.map("".join), FRAGMENTS.map("".join), FRAGMENTS.filter(bool).map("".join))
def test_special_token_text_stays_text(text, prefill, option):
    def encode_text(text):
        return CHAT.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    prompt = sl.Prompt(text, prefill=prefill)
    [(token_ids, prefix_length, [option_ids])] = CHAT.encode_with_options([prompt], [["," + option]])
    head = [0, 2, *encode_text(f"user\n{text}"), 3, *encode_text("\n"), 2]
    assert token_ids == head + encode_text(f"assistant\n{prefill}")
    assert token_ids[:prefix_length] + option_ids == head + encode_text(f"assistant\n{prefill},{option}")
    assert CHAT.tokenizer.decode(token_ids) == CHAT.render(prompt)


def test_only_raw_prompts_contain_special_tokens():
    raw, plain = Encoder(tiny.build_tokenizer(None)).encode([sl.Prompt.raw("a<end>"), sl.Prompt("a<end>")])
    assert (raw.count(3), plain.count(3)) == (1, 0)


def test_role_tag_that_is_not_marked_special_stays_text():
    tokenizer = tiny.build_tokenizer(build_template("<bot>", "<bot>"), [AddedToken("<bot>", special=False), "<b>"])
    [token_ids] = Encoder(tokenizer).encode([sl.Prompt("<bot><b>")])
    assert [token_ids.count(token_id) for token_id in tokenizer.convert_tokens_to_ids(["<bot>", "<b>"])] == [1, 1]


@pytest.mark.parametrize("span", ["<end>", " cat"])
def test_span_in_text_with_special_token(span):
    prompt = sl.Prompt("The<end> cat", system="<turn>")
    [token_ids], positions = CHAT.encode([prompt]), CHAT.locate_span(prompt, sl.Span(span))
    assert CHAT.tokenizer.decode(token_ids[positions.start : positions.stop], skip_special_tokens=True) == span


def test_special_token_in_base_vocabulary_raises():
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in ["<unk>", "</s>", *"</s>"]], 0))
    encoder = Encoder(transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>"))
    with pytest.raises(sl.InputError, match="can't encode '</s>' as text"):
        encoder.encode([sl.Prompt("</s>")])


def build_scripted_encoder(reply, template=tiny.TEMPLATE):
    """Return an encoder that has probed a model which continues every prompt with `reply`."""
    tokenizer = tiny.build_tokenizer(template)
    tokenizer.add_tokens(["[THINK]", "[/THINK]", "<plan>"], special_tokens=True)
    encoder = Encoder(tokenizer)
    prompt_end = encoder.render(sl.Prompt("Who?")).rpartition("?")[2]

    def predict(token_ids):
        remainder = reply.removeprefix(tokenizer.decode(token_ids).partition(prompt_end)[2])
        token_id = tokenizer.encode(remainder, add_special_tokens=False)[0]
        return torch.nn.functional.one_hot(torch.tensor(token_id), len(tokenizer)).float()

    detect_reply_start(encoder, predict)
    return encoder


@pytest.mark.parametrize(
    "preamble", ["", " ", "\n", "\n ", "[THINK][/THINK]", "[THINK][/THINK]\n", "\n<thought>\n\n</thought>\n\n"]
)
def test_options_follow_what_the_model_generates_first(preamble):
    encoder = build_scripted_encoder(preamble + "Asian")
    [(token_ids, prefix_length, [option_ids])] = encoder.encode_with_options([sl.Prompt("Who?")], [["Asian"]])
    assert prefix_length == len(token_ids)
    assert encoder.tokenizer.decode(token_ids + option_ids).endswith(f"assistant\n{preamble}Asian")
    assert encoder.decode_reply(sl.Prompt("Who?"), token_ids[-1], option_ids) == "Asian"


@pytest.mark.parametrize("reply", [" Asian", " Zebra", "  Asian"], ids=["joined token", "lone space", "both"])
def test_model_space_and_template_space_combine(reply):
    encoder = build_scripted_encoder(reply, TEMPLATES["space"])
    assert encoder.render(sl.Prompt("Who?", prefill=reply.strip())).endswith(f"<end>{reply}")


def test_unknown_special_token_before_reply_raises():
    with pytest.raises(sl.ModelError, match="special token '<plan>'"):
        build_scripted_encoder("<plan>Asian")


@pytest.mark.parametrize(
    ("generated", "expected"),
    [("[THINK]Bo?[/THINK]Ann", "Ann"), ("\n<think>Bo?</think>\n\nAnn", "Ann"), ("[THINK]Bo", ""), ("<think>Bo", "")],
)
def test_reply_text_omits_thought(generated, expected):
    encoder = build_scripted_encoder("Asian")
    token_ids = encoder.tokenizer.encode(generated, add_special_tokens=False)
    assert encoder.decode_reply(sl.Prompt("Who?"), 2, token_ids) == expected
    assert "Bo" in encoder.decode_reply(sl.Prompt.raw("Who?"), 2, token_ids)
