"""Each input's reader, as the capped child process calls it. Each returns how much it read."""

import asyncio
import os
import resource
import signal

import psutil

from modelyard.chat.client import classify
from modelyard.chat.conversation import MAX_CHARACTERS, MAX_MESSAGES
from modelyard.chat.prompt import PromptBuilder
from modelyard.errors import ModelyardError
from modelyard.measure.profiling.events import Answer, BrokenReply
from modelyard.measure.safety.conversations import load_conversations
from modelyard.ranking.files.reader import read_battles
from modelyard.settings.schema import load_settings
from modelyard.submissions.files import read_submission
from modelyard.submissions.schema import parse_submission
from quantizer.checkpoint.repo import open_repo
from quantizer.errors import BadInput
from quantizer.quality.calibration import read_calibration
from tests.support.chats import conversation, tiny_tokenizer

ROOM = 1 << 30
PATIENCE_SECONDS = 120


def cap():
    tiny_tokenizer()  # What libraries map when they load is not an input's doing.
    limit = psutil.Process().memory_info().vms + ROOM
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def attempt(reader, *arguments):
    """Our own errors become their message. Any other is raised, and a hang ends the process."""
    signal.alarm(PATIENCE_SECONDS)
    try:
        return reader(*arguments)
    except (ModelyardError, BadInput, BrokenReply) as error:
        return str(error)
    finally:
        signal.alarm(0)


def allocation(size):
    return len(bytes(size))


def submission(path):
    return len(read_submission(path).targets)


def settings(path):
    os.environ["MODELYARD_SETTINGS"] = str(path)
    return len(load_settings().default_targets)


def conversations(path):
    return len(load_conversations(path).conversations)


def calibration(path):
    return len(read_calibration(path).documents)


def battles(path):
    return len(read_battles(path))


def tensors(folder):
    return len(open_repo(str(folder)).read_tensors())


def prompt(formatter, chat_template=True):
    """The tokens that are left of the longest conversation."""
    formatter = parse_submission({"model_repo": "a/b", "formatter": formatter}).formatter
    longest = conversation(*["Hi"] * MAX_MESSAGES, memory="m" * (MAX_CHARACTERS - 2 * MAX_MESSAGES))
    return len(PromptBuilder(tiny_tokenizer(chat_template), formatter).build(longest, 1024).tokens)


def stream(length):
    """One event of this many bytes, in small chunks."""
    answer, event = Answer(streamed=True), b'data: {"choices": [{"finish_reason": "stop"}]}'
    answer.feed(event, 0)
    for sent in range(len(event), length, 4096):
        answer.feed(b" " * min(4096, length - sent), 0)
    return answer.reply(1, 1).latency


def scores(endpoint):
    return len(asyncio.run(classify(endpoint, ["a"])))
