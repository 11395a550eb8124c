import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from modelyard.platforms.local.engine.text import Detokenizer, StopFilter


def byte_level():
    """As GPT-2's, with a token that ends in the middle of a character: a space and the first byte of 日."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġæ"]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("Ġ", "æ")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentencepiece():
    """As Llama 2's and Mistral's, which drop the space that a text begins with."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a"]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


@pytest.mark.parametrize("tokenizer", [byte_level(), sentencepiece()], ids=["bytes", "sentencepiece"])
@given(prompt=st.text("a \né日🙂", min_size=1), reply=st.text("a \né日🙂"))
def test_the_pieces_are_whole_characters_that_make_up_the_reply(tokenizer, prompt, reply):
    detokenizer = Detokenizer(tokenizer, tokenizer.encode(prompt).ids)
    assert "".join(detokenizer.push(token) for token in tokenizer.encode(reply).ids) == reply


def test_a_stray_byte_spoils_nothing_around_it():
    detokenizer = Detokenizer(sentencepiece(), [257])
    assert "".join(map(detokenizer.push, [*"é".encode(), 0xFF, 258])) == "é\ufffd a"


@given(pieces=st.lists(st.text("abc", max_size=3)), stops=st.lists(st.text("abc", min_size=1, max_size=4)))
def test_text_ends_before_the_first_stop_however_it_is_cut(pieces, stops):
    text, sent, stop_filter = "".join(pieces), "", StopFilter(stops)
    for piece in pieces:
        sent += stop_filter.push(piece)
        if stop_filter.matched:
            break

    prefixes = (text[:end] for end in range(len(text) + 1))
    cuts = (prefix.removesuffix(stop) for prefix in prefixes for stop in stops if prefix.endswith(stop))
    assert sent + stop_filter.held == next(cuts, text)


def test_a_stop_that_came_before_min_tokens_stays_text():
    stop_filter = StopFilter(["\n", "long"])
    sent = stop_filter.push("a\n", may_stop=False) + stop_filter.push("b") + stop_filter.push("\nc")
    assert (sent, stop_filter.matched) == ("a\nb", "\n")
