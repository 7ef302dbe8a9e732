import pytest
from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.memory import Memory
from llama_index.core.tools import FunctionTool, QueryEngineTool
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI

from replay_engine import agent
from replay_engine.consumers.adapter_contract import AdapterContract
from tests.support.examples import check_example
from tests.support.frameworks import adapter_of, calls, tool_steps

LOOK_UP = calls(("get_order", {"order_id": "A7"}))


def model(stage):
    return OpenAI("gpt-4.1-mini", api_base=stage.server.url + "/v1", reuse_client=False)


class TestContract(AdapterContract):
    adapter = adapter_of("llama-index-core")

    async def ask(self, base_url, instructions, tool, question):
        llm = OpenAI("gpt-4.1-mini", api_base=base_url, api_key="none")
        return await FunctionAgent(llm=llm, system_prompt=instructions, tools=[tool]).run(question)


def test_the_example(stage, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", stage.server.url + "/v1")
    runs = check_example("llama_index_agent", [LOOK_UP, "Shipped.", "Monday."], stage, monkeypatch)
    assert [run.output[1] for run in runs] == [{"order_id": "A7"}] * 2


@pytest.mark.parametrize("database", [None, "sqlite+aiosqlite:///chats.db"])
def test_a_memory_is_read_from_the_recording_and_not_written(stage, database):
    memory = Memory.from_defaults(session_id="c1", async_database_uri=database)
    assistant = FunctionAgent(llm=model(stage))

    @agent
    async def support(question):
        return await assistant.run(question, memory=memory)

    runs = stage.record_turns(["Hello.", "Bye."], support, "Hi", "Thanks")

    stage.assert_state_is_carried(runs, support)
    for run in runs:
        assert stage.assert_identical(run, support).untested == []
    assert len(memory.get_all()) == 4


def test_a_sync_chat_engine_and_a_sync_tool_replay(stage):
    engine = SimpleChatEngine.from_defaults(llm=model(stage))
    look_up = FunctionTool.from_defaults(lambda text: stage.ran.append(text) or "ok", name="check")

    @agent
    def support(question):
        return look_up(question).content, engine.chat(question)

    runs = stage.record_turns(["Hello.", "Bye."], support, "Hi", "Thanks")

    stage.assert_state_is_carried(runs, support)
    for run in runs:
        stage.assert_identical(run, support)
    assert len(engine.chat_history) == 4


def test_a_hand_off_a_query_engine_and_edited_state_replay(stage):
    async def note(ctx: Context, text: str) -> str:
        """Takes a note."""
        stage.ran.append(text)
        async with ctx.store.edit_state() as store:
            store["state"]["notes"].append(text)
        return "noted"

    index = VectorStoreIndex.from_documents(
        [Document(text="No refunds.")], embed_model=MockEmbedding(4)
    )
    policy = QueryEngineTool.from_defaults(index.as_query_engine(llm=model(stage)), name="policy")
    front = FunctionAgent(name="front", description="Greets.", llm=model(stage))
    back = FunctionAgent(name="back", description="Knows.", llm=model(stage), tools=[policy, note])
    team = AgentWorkflow([front, back], root_agent="front", initial_state={"notes": []})

    @agent
    async def support(question):
        handler = team.run(question)
        return await handler, await handler.ctx.store.get("state")

    script = [
        calls(("handoff", {"to_agent": "back", "reason": "Policy."})),
        calls(("policy", {"input": "Refunds?"})),
        "None.",
        calls(("note", {"text": "asked"})),
        "No refunds.",
    ]
    run = stage.record(script, support, "Refund?")

    assert [step.name for step in tool_steps(run)] == ["handoff", "policy", "note"]
    assert run.output == ["No refunds.", {"notes": ["asked"]}]
    stage.assert_identical(run, support)
