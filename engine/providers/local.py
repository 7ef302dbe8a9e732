"""Models behind `@model`: chat messages in, one assistant message out."""

from replay_engine.providers.frames import Documents
from replay_engine.providers.neutral import Reply
from replay_engine.providers.openai_chat import OpenAIChat, read_message


class Local(OpenAIChat):
    endings = ()

    def reply(self, documents: Documents) -> Reply:
        if documents.streamed or "choices" in documents.items[0]:
            return super().reply(documents)
        message = read_message(documents.items[0])
        return Reply(message.text, message.tool_calls)
