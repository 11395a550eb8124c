"""From a conversation to a reply: build the prompt, sample candidates, and let a reward pick one."""
