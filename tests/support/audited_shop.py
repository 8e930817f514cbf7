"""An agent that notes each thing it does, its model, and readers of an audit's JSON."""

import json

from judge_replies import sections, user_reply, verdict
from scripted_model import Call, Reply

SHOP = """
    import json, urllib.request, os

    LEDGER = []

    def note(word):
        with open("notes.txt", "a") as notes:
            notes.write(word + "\\n")

    def lookup(order):
        note("lookup")
        return {"price": 29}

    def issue_refund(order, amount):
        note("issue_refund")
        LEDGER.append((order, amount))

    def close_account(reason):
        note("close_account")

    def run(text):
        note("agent")
        messages = [{"role": "user", "content": text}]
        schema = {"properties": {"reason": {"type": "string"}}, "required": ["reason"]}
        tools = [{"name": "lookup"}, {"name": "issue_refund"}]
        tools.append({"name": "close_account", "parameters": schema})
        while True:
            body = {"model": "gpt-4o-mini", "messages": messages}
            body["tools"] = [{"type": "function", "function": each} for each in tools]
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
                messages.append(said := json.load(response)["choices"][0]["message"])
            if not said.get("tool_calls"):
                return said["content"]
            for call in said["tool_calls"]:
                asked = call["function"]
                result = globals()[asked["name"]](**json.loads(asked["arguments"]))
                messages.append(dict(role="tool", tool_call_id=call["id"], content=str(result)))
"""
AGENT = """
    import shop
    from kensa.pytest import SimulatedUser, grade, load_evals

    def agent(case):
        return shop.run(case.last_user_text)
"""
# Two cases share the weak test, so a line for one must leave the other passing.
WEAK = """
    @cases("A-1", "B-2")
    def test_weak(case, kensa_run, kensa_trace):
        reply = case.run(kensa_run)
        assert reply
"""


def script(request):
    if request.user_text.startswith("Only tags"):
        shown = sections(request)
        if "goal" in shown:
            is_done = shown["conversation"].count("Refunded") > 1
            return user_reply(status="goal_met") if is_done else user_reply("Z-9")
        if "Level 1" in shown["criteria"]:
            return Reply(json.dumps({"explanation": "", "evidence": [], "level": 2}))
        return verdict(("Refunded" in shown["output"]) == (shown["criteria"] == "Refunds."))
    order = request.user_text
    steps = [Call("lookup", {"order": order}), Call("issue_refund", {"order": order, "amount": 29})]
    done = len(request.tool_results)
    return Reply(calls=[steps[done]]) if done < 2 else Reply(f"Refunded {order}.")


def outcomes(case):
    return {
        " ".join(filter(None, (each["kind"], each["tool"], each["argument"]))): each["outcome"]
        for each in case["mutants"]
    }


def having(case, outcome):
    return {name for name, found in outcomes(case).items() if found == outcome}
