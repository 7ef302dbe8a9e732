"""A DSPy program, whose second run is answered by DSPy's cache. Needs `dspy` and OPENAI_API_KEY."""

import dspy

from replay_engine import agent

SYSTEM = "You answer questions about orders."


def get_order(order_id: str) -> str:
    """Looks up an order."""
    print("looking up", order_id)
    return "shipped"


dspy.configure(lm=dspy.LM("openai/gpt-4.1-mini"), adapter=dspy.ChatAdapter())
find_order = dspy.Predict(dspy.Signature("question -> order_id", SYSTEM))
reply = dspy.Predict("question, status -> answer")


@agent
def support(question: str) -> dspy.Prediction:
    status = dspy.Tool(get_order)(order_id=find_order(question=question).order_id)
    return reply(question=question, status=status)


if __name__ == "__main__":
    for question in ("Where is order A7?", "Where is order A7?"):
        print(support(question).answer)
