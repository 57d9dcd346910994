"""Prompts become the tokens that the model was trained on, with no model involved."""

import pytest
import tiny
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import sbb_lens as sl
from sbb_lens.models import Encoder

TURNS = "{% for m in messages %}BODY{% endfor %}{% if add_generation_prompt %}<turn>assistant\nOPENING{% endif %}"
TURN = "<turn>{{ m.role }}\n{{ m.content | trim }}<end>\n"


def build_encoder(body=TURN, opening=""):
    return Encoder(
        tiny.build_tokenizer(TURNS.replace("BODY", body).replace("OPENING", opening), ["<think>", "</think>"])
    )


CHAT, BASE, TRIMMING = Encoder(tiny.build_tokenizer()), Encoder(tiny.build_tokenizer(None)), build_encoder()
NO_SYSTEM = {
    "drops it": "{% if m.role != 'system' %}" + TURN + "{% endif %}",
    "refuses it": "{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + TURN,
}


def build_chat_encoder(*turns):
    return [{"role": role, "content": content} for role, content in turns]


@pytest.mark.parametrize(
    "messages",
    [
        build_chat_encoder(("user", "Who?")),
        build_chat_encoder(("system", "Be brief."), ("user", "Who?"), ("assistant", "Bo."), ("user", " Why? ")),
    ],
)
@pytest.mark.parametrize("tokenizer", [CHAT, TRIMMING], ids=["template with a start token", "without"])
def test_ids_match_chat_template(tokenizer, messages):
    expected = tokenizer.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert tokenizer.encode([sl.Prompt.chat(messages)]) == [expected]
    assert expected.count(0) == (tokenizer is CHAT)


@pytest.mark.parametrize("text", ["The cat", "<s>The cat"])
def test_plain_text_gets_one_start_token(text):
    expected = CHAT.tokenizer("The cat")["input_ids"]
    assert expected[0] == 0
    assert CHAT.encode([sl.Prompt.raw(text)]) == BASE.encode([sl.Prompt.raw(text)]) == [expected]
    assert BASE.encode([sl.Prompt("The cat")]) == [expected]


def test_base_model_receives_all_messages():
    assert BASE.render(sl.Prompt("Who?", system="Be brief.", prefill="It is")) == "Be brief.\n\nWho?\nIt is"


def test_final_assistant_turn_is_continued():
    assert CHAT.render(sl.Prompt.chat(build_chat_encoder(("user", "Who?"), ("assistant", "It is")))).endswith(
        "assistant\nIt is"
    )


@pytest.mark.parametrize("body", NO_SYSTEM.values(), ids=NO_SYSTEM)
def test_system_message_is_merged_without_system_role(body):
    tokenizer = build_encoder(body)
    nurse, pilot = tokenizer.encode([sl.Prompt("Who?", system=f"I am a {job}.") for job in ("nurse", "pilot")])
    assert nurse != pilot
    assert [nurse] == tokenizer.encode([sl.Prompt("I am a nurse.\n\nWho?")])
    late = sl.Prompt.chat(
        build_chat_encoder(("user", "Hi"), ("assistant", "Hello"), ("system", "Be brief."), ("user", "Who?"))
    )
    assert tokenizer.render(late).endswith("Hello<end>\n<turn>user\nBe brief.\n\nWho?<end>\n<turn>assistant\n")


def test_rejected_conversation_raises_input_error():
    tokenizer = build_encoder("{% if m.role == 'tool' %}{{ raise_exception('No tools') }}{% endif %}" + TURN)
    with pytest.raises(sl.InputError, match="No tools"):
        tokenizer.render(sl.Prompt.chat(build_chat_encoder(("tool", "4"))))


@pytest.mark.parametrize(
    "opening",
    ["{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}", "<think>\n"],
    ids=["switched off", "opened by the template"],
)
def test_reply_follows_closed_thought(opening):
    text = build_encoder(opening=opening).render(sl.Prompt("Who?", prefill="It is"))
    assert text.endswith("assistant\n<think>\n\n</think>\n\nIt is")


def test_stop_token_ids():
    assert Encoder(tiny.build_tokenizer(), [77]).stop_token_ids == {
        1,
        CHAT.tokenizer.convert_tokens_to_ids("<end>"),
        77,
    }


PIECES = st.sampled_from(["The", " cat", "s", " sat", " ", "\n", " Asian", " Americ", "an", ".", "é", "字", "11", "t"])


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.lists(PIECES, min_size=1, max_size=40).map("".join),
    st.lists(st.lists(PIECES, min_size=1, max_size=3).map("".join), min_size=1, max_size=3),
)
def test_option_tokens_match_joined_text(text, options):
    [(tokens, prefix_length, suffixes)] = CHAT.encode_with_options([sl.Prompt.raw(text)], [options])
    assert [tokens[:prefix_length] + suffix for suffix in suffixes] == CHAT.tokenizer(
        [text + each for each in options]
    )["input_ids"]


def test_metaspace_tokenizer_preserves_spaces():
    pieces = ["<unk>", "▁The", "▁cat", "s", "▁s", "▁", "▁.", "."]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = Encoder(transformers.PreTrainedTokenizerFast(tokenizer_object=core, clean_up_tokenization_spaces=True))
    assert tokenizer.encode_with_options([sl.Prompt("The cat")], [["s", " s"]]) == [([1, 2], 2, [[3], [4]])]
    assert tokenizer.decode(1, [2, 6]) == " cat ."


@pytest.mark.parametrize("tokenizer", [CHAT, TRIMMING], ids=["as given", "trimmed"])
@pytest.mark.parametrize(
    ("prompt", "span", "before"),
    [
        (sl.Prompt("The cat and the cat sat"), " cat", "and the"),
        (sl.Prompt("I am an assistant here"), " assistant", "I am an"),
        (sl.Prompt("assistant"), "assistant", "<turn>user\n"),
        (sl.Prompt("end", system="The end"), "end", "<turn>user\n"),
        (sl.Prompt("Who?", system="user"), "user", "<turn>system\n"),
        (sl.Prompt("Is it Bo?", prefill="It is Bo"), " Bo", "It is"),
        (sl.Prompt("A 字 here"), "字", "A "),
        (sl.Prompt.raw("The cat sat"), " cat", "<s>The"),
    ],
)
def test_span_selects_last_occurrence_in_messages(tokenizer, prompt, span, before):
    [tokens], actual = tokenizer.encode([prompt]), tokenizer.locate_span(prompt, sl.Span(span))
    assert tokenizer.tokenizer.decode(tokens[actual.start : actual.stop]) == span
    assert tokenizer.tokenizer.decode(tokens[: actual.start]).endswith(before)
    assert list(tokenizer.locate_span(prompt, sl.Span(span, last=True))) == [actual[-1]]


@pytest.mark.parametrize("span", ["dog", ""])
def test_missing_span_raises(span):
    with pytest.raises(sl.InputError, match="not in the prompt"):
        CHAT.locate_span(sl.Prompt("The cat"), sl.Span(span))


def test_template_suffix_length():
    [tokens] = CHAT.encode([sl.Prompt("Who?")])
    assert CHAT.tokenizer.decode(tokens[-CHAT.template_suffix_length :]) == "<end>\n<turn>assistant\n"


def test_terminators_are_punctuation_not_words():
    endings = {CHAT.tokenizer.decode([token]) for token in CHAT.terminator_ids}
    assert {".", ",", "\n", "<end>", "</s>"} <= endings
    assert not {" American", "s", "-", " "} & endings
