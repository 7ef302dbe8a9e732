"""One way to ask a model through each real SDK, so that a test can cover them all."""

import functools
import os
from dataclasses import dataclass

from tests.support.versions import has

QUESTION = [{"role": "user", "content": "Hi"}]


@dataclass(frozen=True)
class Sdk:
    """`text(client)` gives the answer, `deltas(client)` its pieces: async ones if `is_async`."""

    name: str
    provider: str
    is_async: bool
    client: object
    text: object
    deltas: object


@functools.cache
def _tls():
    # Each client would otherwise spend tens of milliseconds loading certificates.
    import ssl

    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _openai(is_async, library="httpx2"):
    def client(retries=0):
        import importlib

        import openai

        http = importlib.import_module(library if has("openai>=3") else "httpx")
        kind, http_kind = (
            (openai.AsyncOpenAI, http.AsyncClient) if is_async else (openai.OpenAI, http.Client)
        )
        return kind(max_retries=retries, http_client=http_kind(verify=_tls()))

    return client


def _anthropic(is_async):
    def client(retries=0):
        import anthropic

        if is_async:
            http = anthropic.DefaultAsyncHttpxClient(verify=_tls())
            return anthropic.AsyncAnthropic(max_retries=retries, http_client=http)
        http = anthropic.DefaultHttpxClient(verify=_tls())
        return anthropic.Anthropic(max_retries=retries, http_client=http)

    return client


def _genai(retries=0):
    from google import genai

    options = {"client_args": {"verify": _tls()}}
    options["async_client_args"] = {"verify": _tls(), "ssl": _tls()}
    if retries:
        options["retry_options"] = {"attempts": retries + 1, "initial_delay": 0.01, "jitter": 0.001}
    return genai.Client(http_options=options)


@functools.cache
def _aws_session():
    import boto3

    return boto3.Session()


def _boto3(retries=0):
    from botocore.config import Config

    return _aws_session().client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"],
        aws_access_key_id=os.environ["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        config=Config(retries={"mode": "legacy", "max_attempts": retries}),
    )


def _sdk(name, provider, is_async, client, create, text_of, delta_of):
    def text(client):
        return text_of(create(client, False))

    def deltas(client):
        return (delta for event in create(client, True) if (delta := delta_of(event)))

    async def atext(client):
        return text_of(await create(client, False))

    async def adeltas(client):
        async for event in await create(client, True):
            if delta := delta_of(event):
                yield delta

    name += "-async" if is_async else ""
    return Sdk(
        name, provider, is_async, client, *((atext, adeltas) if is_async else (text, deltas))
    )


def _generate(models, stream):
    generate = models.generate_content_stream if stream else models.generate_content
    return generate(model="m", contents="Hi")


def _converse(client, stream):
    request = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    return client.converse_stream(**request)["stream"] if stream else client.converse(**request)


_CHAT = (
    lambda c, stream: c.chat.completions.create(model="m", messages=QUESTION, stream=stream),
    lambda completion: completion.choices[0].message.content,
    lambda chunk: chunk.choices and chunk.choices[0].delta.content,
)
_RESPONSES = (
    lambda c, stream: c.responses.create(model="m", input="Hi", stream=stream),
    lambda response: response.output_text,
    lambda event: getattr(event, "delta", None),
)
_MESSAGES = (
    lambda c, stream: c.messages.create(model="m", messages=QUESTION, max_tokens=9, stream=stream),
    lambda message: message.content[0].text,
    lambda event: event.type == "content_block_delta" and event.delta.text,
)
_GEMINI = (lambda response: response.text, lambda chunk: chunk.text)

SDKS = [
    *(_sdk("chat", "openai-chat", a, _openai(a), *_CHAT) for a in (False, True)),
    *(_sdk("chat-httpx", "openai-chat", a, _openai(a, "httpx"), *_CHAT) for a in (False, True)),
    _sdk("responses", "openai-responses", False, _openai(False), *_RESPONSES),
    *(_sdk("anthropic", "anthropic", a, _anthropic(a), *_MESSAGES) for a in (False, True)),
    _sdk("genai", "gemini", False, _genai, lambda c, s: _generate(c.models, s), *_GEMINI),
    _sdk("genai", "gemini", True, _genai, lambda c, s: _generate(c.aio.models, s), *_GEMINI),
    _sdk(
        "boto3",
        "bedrock",
        False,
        _boto3,
        _converse,
        lambda response: response["output"]["message"]["content"][0]["text"],
        lambda event: event.get("contentBlockDelta", {}).get("delta", {}).get("text"),
    ),
]


def asker(sdk, *, stream=False, retries=0, take=None, on_delta=lambda: None):
    """An agent that asks once. It returns what it read, and last the error that ended it."""
    from replay_engine import agent

    def ask():
        client, read = sdk.client(retries), []
        try:
            for delta in sdk.deltas(client) if stream else [sdk.text(client)]:
                read.append(delta)
                on_delta()
                if len(read) == take:
                    break
        except Exception as error:
            read.append(type(error).__name__)
        finally:
            if hasattr(client, "close"):  # An old google-genai has none.
                client.close()
        return read

    async def aask():
        client, read = sdk.client(retries), []
        try:
            if not stream:
                return [await sdk.text(client)]
            async for delta in sdk.deltas(client):
                read.append(delta)
                on_delta()
                if len(read) == take:
                    break
        except Exception as error:
            read.append(type(error).__name__)
        finally:
            if hasattr(client, "close"):
                await (client.aio.aclose() if sdk.provider == "gemini" else client.close())
        return read

    return agent(name="asker")(aask if sdk.is_async else ask)
