"""The table in docs/limits.md, tried in a process that has 1 GiB to spend."""

import json
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.limits import readers
from tests.limits.readers import battles, calibration, conversations, settings, submission
from tests.quantizer.checkpoint.test_headers import archive_of
from tests.support.scripted import classification, scripted

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SUBMISSION = '{"model_repo": "a/b", "targets": ["cpu"]}'
BATTLE = '{"model_a": "a", "model_b": "b", "winner": "tie"'
FILE_READERS = [submission, settings, conversations, calibration, battles]


@pytest.fixture(scope="module")
def capped():
    with pytest.MonkeyPatch.context() as patch:
        # Each thread reserves address space, so their number would decide how much is left.
        patch.setenv("MALLOC_ARENA_MAX", "1")
        patch.setenv("TOKENIZERS_PARALLELISM", "false")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), readers.cap) as child:
            yield lambda *call: child.submit(readers.attempt, *call).result()


@pytest.fixture
def file(tmp_path):
    def file(content, name="input"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    yield file
    for path in tmp_path.iterdir():
        path.unlink()


def refused(outcome, cause):
    return isinstance(outcome, str) and cause in outcome and "\n" not in outcome and len(outcome) < 500


def nested(depth):
    return "[" * depth + "]" * depth


def test_the_cap_holds(capped):
    with pytest.raises(MemoryError):
        capped(readers.allocation, 2 * GIB)


@pytest.mark.parametrize(
    ("reader", "start", "limit", "cause"),
    [
        (submission, SUBMISSION, 256 * KIB, "limit of 256 KiB"),
        (settings, 'platform = "local"', MIB, "limit of 1 MiB"),
        (conversations, "{}", 32 * MIB, "limit of 32 MiB"),
        (calibration, "Text.", 16 * MIB, "larger than 16 MiB"),
        (battles, BATTLE + "}", 16 * MIB, "limit of 16,777,216 characters"),
    ],
)
def test_a_size_limit_is_exact_and_a_huge_or_endless_file_is_not_read(
    capped, file, reader, start, limit, cause
):
    assert capped(reader, file(start.ljust(limit))) == 1
    path = file(start.ljust(limit + 1))
    assert refused(capped(reader, path), cause)
    os.truncate(path, 8 * GIB)
    assert refused(capped(reader, path), cause)
    if reader is battles:  # Decoded as it is read, so the zeros are noticed before the line's length.
        cause = "not plain text"
    assert refused(capped(reader, Path("/dev/zero")), cause)


@pytest.mark.parametrize("reader", FILE_READERS)
def test_a_pipe_that_nothing_writes_to_is_not_waited_for(capped, tmp_path, reader):
    os.mkfifo(tmp_path / "pipe")
    assert refused(capped(reader, tmp_path / "pipe"), "is a pipe")


def test_a_pipe_with_a_writer_is_read():
    output, into = os.pipe()
    with open(output), open(into, "w") as writer:  # noqa: PTH123
        writer.write(SUBMISSION)
        writer.close()
        assert submission(Path(f"/dev/fd/{output}")) == 1


@pytest.mark.parametrize(
    ("reader", "around", "depth"),
    [
        (settings, "reprofile.notifiers = [{path = 'a', arguments.b = %s}]", 32 - 5),
        (conversations, '{"tags": %s}', 200 - 1),
        (calibration, '{"text": "a", "tags": %s}', 200 - 1),
        (battles, "[" + BATTLE + ', "tags": %s}]', 200 - 1),
    ],
)
def test_a_limit_on_nesting_is_exact(capped, file, reader, around, depth):
    assert capped(reader, file(around % nested(depth))) == 1
    for deeper in (depth + 1, 100_000):
        assert refused(capped(reader, file(around % nested(deeper))), "nested more than")


@pytest.mark.parametrize(
    ("reader", "text", "cause"),
    [
        (submission, lambda: f'{{"targets": {nested(8)}}}', "nested more than 8"),
        (submission, lambda: nested(100_000), "nested more than 8"),
        (submission, lambda: "9" * 200_000, "Exceeds the limit (4300 digits)"),
        (submission, lambda: '"' + '\\"' * 100_000, "unterminated string"),
        (settings, lambda: "a." * 500_000 + "a = 1", "nested more than 32"),
        (conversations, lambda: "{}\n" * 10_000_000, "limit of 100,000 conversations"),
        (conversations, lambda: '{"tags": [' + "[]," * 10_000_000 + "1]}", "limit of 4,194,304 characters"),
        (battles, lambda: '{"a": [\n' + f'"{"a" * 1000}",\n' * 20_000, "limit of 16,777,216 characters"),
        (battles, lambda: 'model_a,model_b,winner\n"' + f"{'a' * 1000}\n" * 20_000, "field limit"),
    ],
    ids=range(9),
)
def test_a_small_file_cannot_take_much_memory_or_time(capped, file, reader, text, cause):
    assert refused(capped(reader, file(text())), cause)


def test_the_most_conversations_and_the_longest_one_are_read(capped, file):
    longest = json.dumps({"chat_history": [{"sender": "You", "message": "🙂" * 131}] * 2000})
    assert capped(conversations, file(longest + "\n{}" * 99_999)) == 100_000


def header_of(text, length):
    return length.to_bytes(8, "little") + text.encode().ljust(min(length, 17 * MIB))


def test_a_header_at_the_limit_is_read_and_its_claims_are_not_believed(capped, file):
    folder = file("{}", "config.json").parent

    def outcome(text, length, size=None):
        path = file(header_of(text, length), "model.safetensors")
        os.truncate(path, size or path.stat().st_size)
        return capped(readers.tensors, folder)

    entries = {
        f"{number:090}": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]} for number in range(100_000)
    }
    assert outcome(json.dumps(entries), 16 * MIB) == 100_000
    assert refused(outcome("{}", 16 * MIB + 1), "over the limit of 16 MiB")
    assert refused(outcome("{}", 4 * GIB, size=8 * GIB), "over the limit of 16 MiB")
    assert refused(outcome("{}", 2**64 - 1), "is truncated")
    assert refused(outcome(nested(100_000), MIB), "damaged header")
    assert refused(outcome("[" + "[]," * 5_500_000 + "1]", 16 * MIB), "damaged header")
    huge = {"a": {"dtype": "U8", "shape": [GIB, 64], "data_offsets": [0, 64 * GIB]}}
    assert refused(outcome(json.dumps(huge), KIB), "is truncated")
    huge["a"]["shape"] = [2**62] * 500_000
    assert refused(outcome(json.dumps(huge), 16 * MIB), "has the shape")


@pytest.mark.parametrize(
    ("pickled", "cause"),
    [
        (lambda: bytes(16 * MIB + 1), "over the limit of 16 MiB"),
        (lambda: pickle.BINBYTES8 + (8 * GIB).to_bytes(8, "little"), "not plain weights"),
        (lambda: pickle.NONE + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f.", "memo is damaged"),
    ],
    ids=["long", "length", "memo"],
)
def test_a_pickle_that_claims_gigabytes_is_refused(capped, file, pickled, cause):
    file(archive_of(pickled()), "pytorch_model.bin")
    assert refused(capped(readers.tensors, file("{}", "config.json").parent), cause)


def test_a_models_json_files_have_limits(capped, file):
    folder = file(header_of("{}", 8), "model.safetensors").parent

    def outcome(text, name="config.json"):
        file(text, name)
        return capped(readers.tensors, folder)

    assert refused(outcome("{}".ljust(4 * MIB + 1)), "over 4 MiB")
    assert refused(outcome(f'{{"a": {nested(32)}}}'), "nested more than 32")
    assert outcome(f'{{"a": {nested(31)}}}'.ljust(4 * MIB)) == 0
    (folder / "model.safetensors").unlink()
    file(header_of('{"a": {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}}', 64), "1.safetensors")
    index = '{"weight_map": {"a": "1.safetensors"}}'
    assert outcome(index.ljust(32 * MIB), "model.safetensors.index.json") == 1
    assert refused(outcome(index.ljust(32 * MIB + 1), "model.safetensors.index.json"), "over 32 MiB")


def test_a_formatter_that_multiplies_text_still_gives_a_prompt(capped):
    assert 512 < capped(readers.prompt, {"user_template": "{memory}" * 64}) <= 1024
    assert refused(capped(readers.prompt, {"user_template": "{memory}" * 65}), "limit of 64 placeholders")
    assert refused(capped(readers.prompt, {"user_template": "x" * 16_385}), "at most 16384 characters")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ 'a' * 2_000_000 }}", "max_input_tokens is 1024, too few for the template"),
        ("{{ messages[0].role * 10**10 }}", "chat template is broken (MemoryError"),
        ("{% macro a() %}{{ a() }}{% endmacro %}{{ a() }}", "chat template is broken (RecursionError"),
        ("{% for a in range(10**9) %}{% endfor %}", "chat template is broken (OverflowError"),
    ],
    ids=["long", "huge", "recursive", "loop"],
)
def test_a_chat_template_that_runs_away_gets_a_message(capped, template, cause):
    assert refused(capped(readers.prompt, "tokenizer", template), cause)


def test_an_event_that_never_ends_fails_its_request(capped):
    assert capped(readers.stream, 16 * MIB) == 1
    for length in (16 * MIB + 1, 64 * GIB):
        assert refused(capped(readers.stream, length), "limit of 16 MiB")


def test_a_servers_answer_has_a_limit(capped):
    answer = json.dumps(classification([[1.0]])).encode()
    with scripted(lambda _: answer.ljust(256 * MIB)) as server:
        assert capped(readers.scores, server.endpoint) == 1
        server.answer = lambda _: answer.ljust(256 * MIB + 1)
        assert refused(capped(readers.scores, server.endpoint), "limit of 256 MiB")
