import pytest
from pydantic import ValidationError

from modelyard.chat.conversation import MAX_CHARACTERS, MAX_MESSAGES, Conversation
from modelyard.typed import explain

HALF = {"sender": "User", "message": "x" * (MAX_CHARACTERS // 2)}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"history": []}, "Did you mean 'chat_history'?"),
        ({"chat_history": [{"sender": "User"}]}, "chat_history.0.message: is required"),
        ({"bot_name": "Sam", "user_name": "Sam"}, "are the same"),
        ({"bot_name": "Sam", "user_name": "sam\n"}, "are the same"),
        ({"memory": "x", "chat_history": [HALF, HALF]}, "the limit is 262,144"),
        ({"chat_history": [{"sender": "User", "message": ""}] * (MAX_MESSAGES + 1)}, "at most 2000"),
        ({"memory": "half of a pair \ud83d"}, "memory"),
    ],
)
def test_a_mistake_is_named(given, cause):
    with pytest.raises(ValidationError) as refused:
        Conversation.model_validate(given)
    assert cause in explain(refused.value)


@pytest.mark.parametrize("sender", ["Zoë", "zoë ", "Zoe\u0308", "Assistant"])
def test_the_bot_is_known_however_its_name_was_typed(sender):
    talk = Conversation(bot_name="Zoë", chat_history=[{"sender": sender, "message": "Hi"}])
    assert talk.is_from_bot(talk.chat_history[0])


def test_a_conversation_at_the_limit_is_taken():
    assert len(Conversation.model_validate({"chat_history": [HALF, HALF]}).chat_history) == 2
