"""An agent that takes steps until its model is done, and a model that spoils one of them."""

import json
import random

from scripted_model import Call, Reply

EVALS = """
import json, urllib.request, uuid
from concurrent.futures import ThreadPoolExecutor

def post(path, **body):
    data = json.dumps({"model": "gpt-4o-mini", **body}).encode()
    headers = {"content-type": "application/json", "authorization": "Bearer fake"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, data, headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)

def steps(text):
    messages = [{"role": "user", "content": text}]
    while True:
        said = post("/chat/completions", messages=messages)["choices"][0]["message"]
        if not said.get("tool_calls"):
            return said["content"]
        result = {"stock": os.getenv("STOCK", "3")}
        if text == "ticket":
            result["ticket"] = str(uuid.uuid4())
        answer = {"tool_call_id": said["tool_calls"][0]["id"], "content": json.dumps(result)}
        messages += [said, {"role": "tool", **answer}]

def agent(case):
    if case.id == "stored":
        first = post("/responses", input="Hello")
        post("/responses", input="Again", previous_response_id=first["id"])
        return "wrong"
    if case.id == "parallel":
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(steps, ["parallel", "aside"]))[0]
    if (said := steps(case.input)) != "right" and case.id == "crash":
        os._exit(1)
    return said

@cases("plain", "ticket", "parallel", "crash", "stored")
def test_it(case, kensa_run):
    assert case.run(kensa_run) == "right" or os.getenv("LENIENT")
"""


class PlantedModel:
    """Each reply varies harmlessly. Number `deciding` may also take the bad road."""

    def __init__(self, replies, deciding, *, before=1.0, after=0.0, seed=0):
        self.replies, self.deciding, self.after = replies, deciding, after
        self.slip = (1 - before) / (1 - after)
        self.random = random.Random(seed)

    def __call__(self, request):
        if request.api == "responses":
            return "Fine."
        number, is_aside = len(request.tool_results) + 1, request.user_text == "aside"
        if number == self.replies:
            is_doomed = "road" in json.dumps([each.get("tool_calls") for each in request.messages])
            return "wrong" if is_doomed and self.random.random() >= self.after else "right"
        slips = number == self.deciding and not is_aside and self.random.random() < self.slip
        if slips:
            return Reply(calls=[Call("turn", {"road": "bad"})])
        return Reply(calls=[Call("step", {"pace": self.random.randrange(3)})])
