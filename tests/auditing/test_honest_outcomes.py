"""A mutant is caught by the eval's checks, and never by the stand-in's own shortcomings."""

import pytest

from projects import notes


def outcomes(case):
    return {each["kind"]: each["outcome"] for each in case["mutants"]}


SHAPES = """
    import decimal, enum, json
    import pydantic

    class Label(enum.Enum):
        SPAM = 1
        HAM = 2

    class Shy(pydantic.BaseModel):
        text: str

        def __str__(self):
            return "A reply"

    def importing(case):
        import late
        return late.Reply("Refunded 7.")

    @cases("late")
    def test_late(case):
        assert case.run(importing).text

    @cases("late_method")
    def test_late_method(case):
        assert case.run(importing).shout()

    @cases("choices")
    def test_choices(case):
        choice = {"message": {"content": "Refunded."}, "finish_reason": "stop"}
        (first,) = case.run(lambda case: {"id": "chat-123", "choices": [choice]})["choices"]
        assert first["message"]["content"] and first["finish_reason"] == "stop"

    @cases("blocks")
    def test_blocks(case):
        assert case.run(lambda case: {"content": [{"text": "Refunded."}]})["content"][0]["text"]

    @cases("json")
    def test_json(case):
        assert json.loads(case.run(lambda case: '{"reply": "Refunded."}'))["reply"]

    @cases("sources")
    def test_sources(case):
        assert case.run(lambda case: {"sources": [{"text": "A page"}]})["sources"][0]

    @cases("enum")
    def test_enum(case):
        assert case.run(lambda case: Label.SPAM) is Label.SPAM

    @cases("decimal")
    def test_decimal(case):
        assert case.run(lambda case: decimal.Decimal("29.5")) == 29.5

    @cases("bytes")
    def test_bytes(case):
        assert case.run(lambda case: b"Refunded.").decode()

    @cases("shy")
    def test_shy(case):
        reply = case.run(lambda case: Shy(text="Refunded 7."))

    @pytest.mark.parametrize("tone", ["curt", "warm"])
    @cases("lowered")
    def test_lowered(case, tone):
        output = case.run(lambda case: f"Refunded A-7, {tone}.")
        output = output.lower()

    @cases("no_fixture")
    def test_no_fixture(case):
        case.run(lambda case: True)
        assert not os.getenv("BROKEN") or kensa_trace.tools.include("lookup")

    @cases("misspelt")
    def test_misspelt(case, kensa_trace):
        case.run(lambda case: None)
        assert not os.getenv("BROKEN") or kensa_trace.tools.includes("lookup")

    @pytest.fixture
    def leaky():
        yield
        assert not os.getenv("BROKEN")

    @cases("teardown")
    def test_teardown(case, leaky):
        case.run(lambda case: 7)
"""


def test_a_stand_in_that_the_test_cannot_read_is_not_caught(project):
    project.write(
        "late.py",
        """
        import dataclasses

        @dataclasses.dataclass
        class Reply:
            text: str

            def shout(self):
                return self.text.upper()
        """,
    )
    project.evals(SHAPES)
    assert project.evaluate().code == 0
    cases = project.kensa("audit", "--json", env={"BROKEN": "1"}).cases
    expected = {
        "late choices blocks json shy lowered": {"do_nothing": "survived"},
        "sources enum decimal": {"do_nothing": "caught"},
        "late_method bytes teardown no_fixture misspelt": {},
    }
    assert {name: outcomes(case) for name, case in cases.items()} == {
        name: found for names, found in expected.items() for name in names.split()
    }
    assert (cases["late"]["limited"], cases["shy"]["mutants"][0]["suggestion"]) == (None, None)
    assert cases["choices"]["mutants"][0]["suggestion"]["python"].startswith('assert "Refunded" in')
    assert "could not be tried" in cases["bytes"]["notes"][0]
    assert cases["lowered"]["mutants"][0]["suggestion"]["needs"] == [
        "keep what `case.run` returns as `answer`"
    ]


def test_a_judgement_is_reused_whole_and_a_guessed_one_catches_nothing(project):
    project.env["KENSA_JUDGE_RESULT"] = "pass"
    project.evals("""
        @cases("reasons")
        def test_reasons(case):
            assert judge(case.run(lambda case: "Refunded."), "Refunds.").reasoning

        @cases("added")
        def test_added(case):
            output = case.run(lambda case: 7)
            assert not (os.getenv("ADDED") and judge(output, "Refuses."))
    """)
    assert project.evaluate().code == 0
    audit = project.kensa("audit", "--json", env={"ADDED": "1"})
    assert audit.err.endswith("no mutant survived, 1 eval only partly audited\n")
    cases = audit.cases
    assert [outcomes(case) for case in cases.values()] == [{"do_nothing": "unjudged"}] * 2
    assert cases["reasons"]["limited"] is None
    assert "never recorded" in cases["added"]["limited"]


SHOP = """
    from kensa import record_tool_call

    LEDGER = []

    def really(word):
        with open("notes.txt", "a") as notes:
            notes.write(word + "\\n")

    def email(to):
        really("email")

    def wire(amount):
        really("wire")

    def book(amount):
        LEDGER.append(amount)

    class Bank:
        def close(self, account):
            really("close")

    BANK = Bank()
    TOOLS = {"email": email, "book": book, "close": lambda account: BANK.close(account)}

    def use(name, **arguments):
        with record_tool_call(name, arguments=arguments):
            TOOLS[name](**arguments)
"""


@pytest.fixture
def shop(project):
    project.write("shop.py", SHOP)
    project.env["KENSA_WORKERS"] = "1"
    return project


def test_run_tools_never_gets_past_a_patch_or_a_mock(shop):
    shop.evals("""
        from unittest import mock
        import shop

        @cases("table")
        def test_table(case, monkeypatch):
            monkeypatch.setitem(shop.TOOLS, "email", sent := mock.Mock())
            case.run(lambda case: shop.use("email", to="ann"))
            sent.assert_called_once_with(to="ann")

        @cases("instance")
        def test_instance(case, monkeypatch):
            monkeypatch.setattr(shop.BANK, "close", lambda account: None)
            case.run(lambda case: shop.use("close", account=1))

        @cases("once")
        def test_once(case, kensa_tools):
            kensa_tools.mock("wire", times=1)
            case.run(lambda case: shop.wire(5))

        @cases("in_harness")
        def test_in_harness(case, kensa_tools):
            case.run(lambda case: kensa_tools.mock("wire") or shop.wire(5))
    """)
    assert shop.evaluate().code == 0
    cases = shop.kensa("audit", "--json", "--run-tools").cases
    assert notes(shop) == []
    assert list(outcomes(cases["table"]).values()) == ["caught"] * 4
    assert "wire was not run, since a mock answered" in cases["in_harness"]["notes"][0]


def test_mutants_that_share_a_database_prove_nothing(shop):
    shop.evals("""
        import shop

        @cases("a")
        def test_it(case):
            case.run(lambda case: shop.use("book", amount=29))
            assert len(shop.LEDGER) < 2
    """)
    assert shop.evaluate("--isolation", "reuse").code == 0
    audit = shop.kensa("audit", "--json", "--run-tools")
    assert (audit.code, audit.cases["a"]["mutants"]) == (1, [])
    assert "a database of its own" in audit.cases["a"]["notes"][0]
