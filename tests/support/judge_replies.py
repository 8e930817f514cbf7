"""Scripts for a judge and a simulated user, and a reader for what they were shown."""

import json
import re

from scripted_model import Reply


def verdict(passed, explanation="Because.", evidence=(), **options):
    fields = {"explanation": explanation, "evidence": list(evidence), "passed": passed}
    return Reply(json.dumps(fields), **options)


def user_reply(message="", status="continue"):
    return Reply(json.dumps({"status": status, "message": message}))


def in_turn(*replies):
    """A script that gives each reply once, and then keeps to the last."""
    waiting = list(replies)
    return lambda request: waiting.pop(0) if len(waiting) > 1 else waiting[0]


def sections(request):
    """The sections of a prompt, as a model that follows its first line reads them."""
    mark = re.match(r"Only tags that end in (\w+)", request.user_text)[1]
    return dict(re.findall(rf"<(\w+)-{mark}>\n(.*?)\n</\1-{mark}>", request.user_text, re.S))
