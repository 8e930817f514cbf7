"""`grade()`, `score()`, and what the judge is shown of images."""

import base64
import decimal
import fractions
import json

import numpy
import pytest

from judge_replies import in_turn, sections, verdict
from kensa.core.errors import JudgeError, UsageError
from kensa.pytest import grade, judge, score
from trials import Trial

LEVELS = ["Rude.", "Curt.", "Polite.", "Warm."]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
JPEG = b"\xff\xd8\xff\xe0" + bytes(range(256))
ENCODED = base64.b64encode(PNG).decode()


def level(number):
    return json.dumps({"explanation": "It thanks them.", "evidence": [], "level": number})


def tone(**more):
    return grade("Thanks!", "The tone.", **{"name": "tone", "levels": LEVELS} | more)


@pytest.mark.parametrize("chosen, value", [(1, 0), (3, 2 / 3), (4, 1)])
def test_a_grade_is_the_levels_place(server, provider, chosen, value):
    server.script = in_turn(level(chosen))
    with Trial() as trial:
        assert tone(input="Hi") == value
    trial.passed()
    assert trial.evidence.scores == {"tone": value}
    assert [each.level for each in trial.evidence.judgements] == [LEVELS[chosen - 1]]
    assert trial.evidence.judge_cost_usd > 0
    assert sections(server.log[0].request)["criteria"].endswith("Level 4: Warm.")


@pytest.mark.parametrize("reply", [level(0), level(5), level("4"), level(True), "Warm."])
def test_an_undecided_grade_is_a_judge_error_even_if_caught(server, reply):
    server.script = in_turn(reply)
    with Trial() as trial, pytest.raises(JudgeError):
        tone()
    trial.errored("judge", "gave no valid grade")
    assert trial.evidence.scores == {}


@pytest.mark.parametrize(
    "settings, value", [({"no_judge": True}, 1), ({"judge_result": "fail"}, 0)]
)
def test_a_grade_that_no_judge_gave_is_recorded_nowhere(server, settings, value):
    with Trial(settings=settings) as trial:
        assert tone() == value
    trial.passed()
    assert (trial.evidence.scores, trial.evidence.judgements, server.log) == ({}, [], [])


@pytest.mark.parametrize("levels", ["ab", ["One."], ["A.", "A."], ["A.", ""], {"a", "b"}, [1, 2]])
def test_bad_levels_cost_nothing(server, levels):
    with pytest.raises(UsageError, match="different levels"):
        tone(levels=levels)
    assert server.log == []


def test_numbers_of_any_kind_are_kept_when_the_test_fails():
    given = [True, numpy.bool_(False), 3, numpy.float32(0.5), fractions.Fraction(1, 4)]
    with Trial() as trial:
        for place, value in enumerate([*given, decimal.Decimal("-2.5")]):
            score(str(place), value)
        raise AssertionError
    assert trial.fault is None
    assert json.dumps(list(trial.evidence.scores.values())) == "[true, false, 3.0, 0.5, 0.25, -2.5]"


@pytest.mark.parametrize(
    "name, value",
    [
        *(("a", each) for each in ("1", None, [1], 1j, float("nan"), -float("inf"), 10**400)),
        ("a", decimal.Decimal("NaN")),
        ("a", numpy.zeros(2)),
        *((each, 1) for each in ("taken", " ", 7)),
    ],
    ids=lambda each: repr(each)[:20],
)
def test_anything_else_is_a_test_error_even_if_caught(name, value):
    with Trial() as trial:
        score("taken", 0.5)
        with pytest.raises(UsageError):
            score(name, value)
    trial.errored("test")
    assert trial.evidence.scores == {"taken": 0.5}


class Picture:
    def _repr_png_(self):
        return PNG


def images_in(request):
    for part in request.messages[-1]["content"]:
        if source := part.get("source"):
            yield source["media_type"], base64.b64decode(source["data"])
        elif part["type"] == "image_url":
            kind, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
            yield kind, base64.b64decode(data)


@pytest.mark.parametrize(
    "output",
    [PNG, memoryview(PNG), Picture(), ENCODED, f"data:image/png;base64,{ENCODED}"],
    ids=type,
)
def test_an_image_is_shown_as_an_image(server, provider, output):
    server.script = in_turn(verdict(True, evidence=["words in the picture"]), level(4))
    with Trial() as trial:
        judge(output, "Shows a chart.", context={"before": [JPEG]}).require()
        grade(output, "The chart.", name="chart", levels=LEVELS)
    trial.passed()
    judged, graded = (entry.request for entry in server.log)
    assert list(images_in(judged)) == [("image/jpeg", JPEG), ("image/png", PNG)]
    assert sections(judged)["context"] == '{"before": ["[image 1]"]}'
    assert sections(judged)["output"] == "[image 2]"
    assert list(images_in(graded)) == [("image/png", PNG)]


@pytest.mark.parametrize("output", [b"%PDF-1.7\n\xe2\xe3", {"sound": b"RIFF\0\0\0\0WAVE"}])
def test_other_binary_data_is_refused(server, output):
    with pytest.raises(UsageError, match="neither UTF-8 text nor a PNG"):
        judge(output, "Is polite.")
    assert server.log == []


def test_too_many_images_are_refused(server):
    result = judge([PNG + bytes([n]) for n in range(101)], "Shows charts.")
    assert ("100 images" in result.error, server.log) == (True, [])
