"""Dataclasses, enums, named tuples, pydantic models and registered classes."""

import dataclasses
import enum
import json
import subprocess
import sys
import uuid
from fractions import Fraction
from typing import Annotated, Any, Generic, NamedTuple, TypedDict, TypeVar

import pytest

from gitstate.encoding import Encoder, Record, append, classes, decode, dumps, register
from gitstate.errors import InvalidInputError, UnstorableValueError
from tests.encoding.support import Objects, conversation, exact
from tests.support import ROOT, import_or_skip

pydantic = import_or_skip("pydantic")
# ruff: noqa: RUF012 - pydantic copies a mutable default.


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(classes.registry, "by_class", {})
    monkeypatch.setattr(classes.registry, "by_name", {})


class Mood(enum.IntEnum):
    CALM = 1


class Point(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True, slots=True)
class Tag:
    label: str


@dataclasses.dataclass
class Task:
    title: str
    mood: Mood = Mood.CALM
    notes: list = dataclasses.field(default_factory=list)


class Block(pydantic.BaseModel):
    text: str
    cache: str | None = None


class Turn(pydantic.BaseModel, extra="allow"):
    sender: str = pydantic.Field(alias="from")
    blocks: list[Block] = []
    anything: Any = None


def test_instances_load_as_fields_until_their_class_is_registered():
    value = [Task("t", notes=[Point(1, 2)]), Tag("a")]
    fields = [{"title": "t", "mood": 1, "notes": [{"x": 1, "y": 2}]}, {"label": "a"}]
    assert exact(Objects().round_trip(value)) == exact(fields)
    for cls in (Task, Mood, Point, Tag):
        assert register(cls) is cls
    assert exact(Objects().round_trip(value)) == exact(value)
    assert exact(Objects().round_trip(value, plain=True)) == exact(fields)


@pytest.mark.parametrize("padding", [0, 200], ids=["small", "large"])
def test_records_name_their_class_and_save_as_the_instance_did(padding):
    objects = Objects()
    stored = objects.save([Task("t", notes=conversation(padding)), Block(text="a")])
    records = decode(stored.entry, objects, unknown=lambda record: record)
    assert (records[0].name, records[0].kind) == (f"{__name__}.Task", "dataclass")
    assert records[1].build(Block) == Block(text="a")
    assert objects.save(records) == stored


def test_append_keeps_the_classes_of_what_is_stored():
    objects, tasks = Objects(), [Task(str(n)) for n in range(900)]
    for count in (3, 899):
        stored = objects.save({Mood.CALM: tasks[:count]})
        stored = append(stored, objects, objects, root="memory", extend={1: [tasks[count]]})
        assert stored == objects.save({Mood.CALM: tasks[: count + 1]})


def test_unregistered_instances_as_keys_lose_no_entry():
    Other = enum.Enum("Other", {"ONE": 1})
    loaded = Objects().round_trip(
        [{Point(1, 2): 0, Mood.CALM: 1}, {Tag("a")}, {Other.ONE: 0, 1: 1}]
    )
    assert exact(loaded[0]) == exact({(1, 2): 0, 1: 1})
    assert loaded[1] == {Record(f"{__name__}.Tag", {"label": "a"}, "dataclass")}
    assert list(loaded[2].values()) == [0, 1]


def test_post_init_sets_attributes_but_does_not_change_fields_again():
    @register
    @dataclasses.dataclass
    class Chat:
        lines: list

        def __post_init__(self):
            self.lines.insert(0, "hello")
            self.ready = True

    loaded = Objects().round_trip(Chat(["a"]))
    assert (loaded.lines, loaded.ready) == (["hello", "a"], True)


def test_a_class_that_changed_or_moved():
    objects = Objects()
    register(Tag, name="tag")
    entry = objects.save(Tag("a")).entry
    register(dataclasses.make_dataclass("New", ["label", ("size", int, 3)]), name="tag")
    assert vars(decode(entry, objects)) == {"label": "a", "size": 3}
    register(Task, name="tag")
    with pytest.raises(InvalidInputError, match="no field 'label'"):
        decode(entry, objects)
    register(Task, name="tag", decode=lambda fields: Task(fields["label"]))
    assert decode(entry, objects) == Task("a")


def test_any_class_with_encode_and_decode():
    with pytest.raises(InvalidInputError, match="both `encode`"):
        register(Fraction)
    register(Fraction, encode=Fraction.as_integer_ratio, decode=lambda pair: Fraction(*pair))
    assert exact(Objects().round_trip([Fraction(1, 3)])) == exact([Fraction(1, 3)])
    register(Fraction, encode=lambda value: value, decode=Fraction)
    with pytest.raises(UnstorableValueError):
        Objects().save([Fraction(1, 3)])


def test_a_model_is_its_set_fields_by_alias():
    turn = Turn(**{"from": "me"}, blocks=[Block(text="a")], surplus=(1,))
    assert exact(Objects().round_trip(turn)) == exact(
        {"from": "me", "blocks": [{"text": "a"}], "surplus": (1,)}
    )
    register(Turn)
    loaded = Objects().round_trip(turn)
    assert (loaded, loaded.model_fields_set) == (turn, turn.model_fields_set)


def test_a_model_loses_nothing_that_its_defaults_would_not_bring_back():
    @register
    class Job(pydantic.BaseModel):
        id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
        log: list = []
        limits: list = [1]
        url: pydantic.AnyUrl | None = None
        _cache: dict = pydantic.PrivateAttr(default_factory=dict)

    job = Job(url="https://example.invalid/a")
    job.log.append("filled in place")
    assert Objects().round_trip(job, plain=True) == {
        "id": job.id,
        "log": ["filled in place"],
        "url": "https://example.invalid/a",
    }
    loaded = Objects().round_trip(job)
    assert (loaded, loaded.model_fields_set, loaded._cache) == (job, {"url"}, {})


def test_generic_and_root_models():
    Item = TypeVar("Item")

    @register
    class Page(pydantic.BaseModel, Generic[Item]):
        items: list[Item]

    @register
    class Names(pydantic.RootModel[list[str]]):
        pass

    value = [Page[int](items=[1]), Names(["a"])]
    assert Objects().round_trip(value) == value
    assert Objects().round_trip(value, plain=True) == [{"items": [1]}, ["a"]]


def test_a_secret_is_refused_rather_than_stored_as_stars():
    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

    with pytest.raises(UnstorableValueError, match=r"memory\.password"):
        Objects().save(Login(password="hunter2"))


class Box:
    content = 0


class Chore(Task):
    pass


class Quote(Block, validate_assignment=True):
    """Validating an assignment replaces the instance's `__dict__`."""


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: Task("t"), lambda task: setattr(task, "mood", 1)),
        (lambda: Task("t"), lambda task: task.notes.append(1)),
        (lambda: Tag("a"), lambda tag: object.__setattr__(tag, "label", "b")),
        (lambda: Block(text="a"), lambda block: setattr(block, "cache", None)),
        (lambda: Turn(**{"from": "a"}), lambda turn: turn.blocks.append(1)),
        (lambda: Turn(**{"from": "a"}), lambda turn: setattr(turn, "surplus", 1)),
        (lambda: Turn(**{"from": "a"}, anything=[1]), lambda turn: turn.anything.append(1)),
        (lambda: pydantic.RootModel[list]([1]), lambda model: model.root.append(1)),
        (lambda: Task("t"), lambda task: setattr(task, "__class__", Chore)),
        (lambda: Task("t"), lambda task: setattr(task, "__dict__", vars(Task("u")))),
        (lambda: Task("t"), lambda task: delattr(task, "title")),
        (lambda: Block(text="a"), lambda block: setattr(block, "__class__", Quote)),
        (lambda: Quote(text="a"), lambda quote: setattr(quote, "text", "b")),
        (Box, lambda box: setattr(box, "content", 1)),
        (lambda: Tag("a"), lambda tag: register(Tag, name="renamed")),
    ],
)
def test_a_warm_encoder_sees_a_change_inside_an_instance(make, change):
    register(Box, encode=lambda box: box.content, decode=lambda content: content)
    items, objects, encoder = [make(), *conversation(100)], Objects(), Encoder("memory")
    before = encoder.encode(items, objects)
    change(items[0])
    assert before != encoder.encode(items, objects) == Objects().save(items)


def test_langchain_messages():
    messages = pytest.importorskip("langchain_core.messages")
    history = [
        messages.HumanMessage("hi"),
        messages.AIMessage("", tool_calls=[{"name": "f", "args": {"q": (1,)}, "id": "c"}]),
        messages.ToolMessage("ok", tool_call_id="c"),
    ]
    history[0].additional_kwargs["late"] = True
    for message in history:
        register(type(message))
    assert Objects().round_trip(history) == history


def request_body(sdk, send):
    """The JSON that an SDK's client would put on the wire."""
    bodies = []
    client_class = sdk.DefaultHttpxClient
    http = sys.modules[client_class.__mro__[1].__module__.partition(".")[0]]

    def answer(request):
        bodies.append(json.loads(request.content))
        return http.Response(200, json={})

    http_client = client_class(transport=http.MockTransport(answer))
    send(sdk.Client(api_key="none", base_url="http://mock.invalid", http_client=http_client))
    return bodies[0]


def in_a_new_process(history):
    code = (
        "import json, sys; from gitstate.encoding import loads;"
        "print(json.dumps(loads(sys.stdin.buffer.read())))"
    )
    stored = dumps(history, root="memory")
    return json.loads(subprocess.check_output([sys.executable, "-c", code], input=stored, cwd=ROOT))


def test_anthropic_objects_give_the_same_request():
    import anthropic
    from anthropic.types.parsed_message import ParsedTextBlock

    content = [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "text", "text": "a", "citations": None, "from_a_newer_api": 1},
        {"type": "tool_use", "id": "t", "name": "f", "input": {"q": [1.0, None]}},
    ]
    reply = anthropic.types.Message.construct(role="assistant", content=content)
    parsed = ParsedTextBlock(type="text", text="b", parsed_output=None)
    history = [{"role": "assistant", "content": [*reply.content, parsed]}]

    def body(messages):
        return request_body(
            anthropic, lambda api: api.messages.create(model="m", max_tokens=9, messages=messages)
        )

    assert exact(body(in_a_new_process(history))) == exact(body(history))
    assert "parsed_output" not in str(body(history))
    for block in history[0]["content"]:
        register(type(block))
    loaded = Objects().round_trip(history)
    assert loaded[0]["content"][:3] == reply.content
    assert body(loaded) == body(history)


def test_openai_objects_give_the_same_request():
    import openai
    from openai.types.chat import ChatCompletionMessage
    from openai.types.responses import ParsedResponseFunctionToolCall, ParsedResponseOutputMessage

    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    chat = [ChatCompletionMessage.construct(role="assistant", content=None, tool_calls=[call])]
    text = {"type": "output_text", "text": "a", "annotations": [], "parsed": {"k": 1}}
    items = [
        ParsedResponseOutputMessage.construct(type="message", role="assistant", content=[text]),
        ParsedResponseFunctionToolCall.construct(
            type="function_call", call_id="c", name="f", arguments="{}", parsed_arguments={}
        ),
    ]
    for history, send in [
        (chat, lambda api, items: api.chat.completions.create(model="m", messages=items)),
        (items, lambda api, items: api.responses.with_raw_response.create(model="m", input=items)),
    ]:
        before, after = (
            request_body(openai, lambda api, items=items, send=send: send(api, items))
            for items in (history, in_a_new_process(history))
        )
        assert exact(after) == exact(before)
        assert "parsed" not in str(after)


class Note(TypedDict):
    mood: "list[Mood]"


@dataclasses.dataclass
class Folder:
    notes: "Annotated[dict[str, Note], Tag] | OnlyForTypeCheckers.Thing"  # noqa: F821
    corner: "OnlyForTypeCheckers[Point]"  # noqa: F821
    parent: "Folder | None" = None


def test_nested_follows_every_field_and_keeps_what_is_registered():
    folder = Folder({"a": {"mood": [Mood.CALM]}}, Point(1, 2), Folder({}, Point(3, 4)))
    register(Folder)
    assert Objects().round_trip(folder).corner == {"x": 1, "y": 2}
    register(Point, name="geo.Point")
    assert register(nested=True)(Folder) is Folder
    assert exact(Objects().round_trip(folder)) == exact(folder)
    assert b"geo.Point" in dumps(folder, root="memory")
    assert Tag not in classes.registry.by_class
    with pytest.raises(InvalidInputError, match="takes a class"):
        register(int | None, nested=True)


def test_nested_brings_pydantic_ai_messages_back_whole():
    ai = pytest.importorskip("pydantic_ai.messages")
    from pydantic_ai.usage import RequestUsage

    image = ai.BinaryContent(b"\x89PNG\0", media_type="image/png", identifier="logo")
    prompt = ["Look.", image, ai.ImageUrl("https://example.invalid/a.png"), ai.CachePoint()]
    usage = RequestUsage(input_tokens=3, details={"a": 1}, searches=2)
    parts = [ai.ThinkingPart("Hm.", signature="s"), ai.ToolCallPart("f", {"a": 1}, "c")]
    messages = [
        ai.ModelRequest([ai.SystemPromptPart("Be brief."), ai.UserPromptPart(prompt)]),
        ai.ModelResponse(
            [*parts, ai.FilePart(ai.BinaryImage(b"a", media_type="image/png"))], usage=usage
        ),
        ai.ModelRequest([ai.ToolReturnPart("f", {"b": 2}, "c")]),
        ai.ModelResponse([ai.TextPart("Done.")]),
    ]
    register(ai.ModelMessage, nested=True)
    loaded = Objects().round_trip(messages, unknown=lambda record: pytest.fail(record.name))
    assert loaded == messages
    assert exact(loaded) == exact(messages)
    assert loaded[1].usage.searches == 2
    as_json = ai.ModelMessagesTypeAdapter.dump_json
    assert as_json(loaded) == as_json(messages)
