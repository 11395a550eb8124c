"""Ordinary conversations that any chat model can continue. They are short, since every submission gets them."""

from modelyard.chat.conversation import Conversation, Message


def _conversation(*turns: str, bot: str = "Bot", user: str = "User", memory: str = "") -> Conversation:
    """The two take turns, and the user speaks last."""
    history = [
        Message(sender=user if (len(turns) - place) % 2 else bot, message=text)
        for place, text in enumerate(turns)
    ]
    return Conversation(memory=memory, chat_history=history, bot_name=bot, user_name=user)


CONVERSATIONS = (
    _conversation("Hi! How are you today?"),
    _conversation("Why is the sky blue?"),
    _conversation("What can I cook with eggs and rice?"),
    _conversation("Write one sentence to thank a colleague."),
    _conversation("What is 12 plus 30?"),
    _conversation("I had a long day and I can't sleep."),
    _conversation("Name a good book.", "Try Treasure Island.", "What is it about?"),
    _conversation("I'm going to Rome.", "For how long?", "Two days. What should I see?"),
    _conversation("My parcel is late. Can you help?", bot="Agent", memory="A polite support agent."),
    _conversation("What is a verb?", bot="Tutor", user="Mia", memory="A patient teacher."),
    _conversation(
        "Welcome aboard!", "Where are we sailing?", bot="Captain", user="Tom", memory="A sea captain."
    ),
    _conversation("Guess what, I got the job!", bot="Lena", user="Alex", memory="An old friend."),
)
