"""Purge, the secret gate and the search by digest agree on what holds a text."""

import json
import random
from pathlib import PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gitstate import SecretsFoundError, encoding
from gitstate.agent import handle_of
from gitstate.encoding import chunking, raw_text
from gitstate.encoding.layout import SUFFIXES, FolderWriter
from gitstate.redaction import rules, scanning, spellings
from gitstate.redaction.digests import TextDigest
from gitstate.redaction.long_values import Overlay
from gitstate.redaction.purged_text import PurgedText
from gitstate.redaction.scrubbing import Scrubber
from gitstate.repo.gitobjects import Batch
from tests.remotes.support import across_a_cut, every_byte, fake_key, noise

SHORT = {'"': '\\"', "\\": "\\\\", "/": "\\/", "\b": "\\b", "\f": "\\f", "\n": "\\n", "\t": "\\t"}
texts = st.text(alphabet='ab/+&"\\\n\tunö😀', max_size=8).map(lambda middle: f"Qz7{middle}Xk9")


def spelled(text, chance, rate=0.3):
    """A JSON string for the text, in which each character has one of its legal spellings."""
    pieces = []
    for char in text:
        units = char.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        escapes = ["".join(f"\\u{case(unit)}" for unit in units) for case in (str.lower, str.upper)]
        is_escaped = char in '"\\' or char < " " or chance.random() < rate
        pieces.append(
            chance.choice([*escapes, SHORT.get(char, escapes[0])]) if is_escaped else char
        )
    result = f'"{"".join(pieces)}"'
    assert json.loads(result) == text
    return result


def nested(text, depth, chance, rate=0.3):
    for _ in range(depth):
        text = spelled(text, chance, rate)
    return text


@settings(max_examples=100, deadline=None)
@given(texts, st.integers(0, 4), st.randoms(use_true_random=True))
def test_every_spelling_is_replaced_and_the_json_stays_valid(secret, depth, chance):
    text = PurgedText(secret)
    before = nested(f'a "b"\n{secret}{secret}\\ {secret[:-1]}', depth, chance)
    assert TextDigest.of(secret).find(before.encode()) == secret
    after = text.redact(before)
    assert TextDigest.of(secret).find(after.encode()) is None
    for _ in range(depth):
        after = json.loads(after)
    assert after == f'a "b"\n{text.replacement * 2}\\ {secret[:-1]}'


@pytest.mark.parametrize("secret", ['"quoted"', "ends-with\\", "\\starts-with", "/slashed/"])
def test_an_escape_at_either_end_goes_whole(secret):
    text = PurgedText(secret)
    written = json.dumps([json.dumps([secret, 1]).replace("/", "\\/")])
    assert json.loads(json.loads(text.redact(written))[0]) == [text.replacement, 1]


FORMS = {
    "text": lambda text: f"a {text} b",
    "set": lambda text: {text, 1},
    "key": lambda text: {text: 1},
    "tuple key": lambda text: {(1, text): 1},
    "large value's key": lambda text: {text: "." * 40_000},
    "lines": lambda text: f"one\n{text}\ntwo".encode(errors="surrogatepass"),
    "base64": lambda text: b"\0\xff" + text.encode(errors="surrogatepass"),
    "beside a surrogate": lambda text: f"\udc80{text}\ud800",
    "path": lambda text: PurePosixPath(f"\udc80{text}"),
    "across chunks": across_a_cut,
    "bytes across chunks": lambda text: across_a_cut(text).encode(errors="surrogatepass"),
    "in a segment": lambda text: [noise(400, seed=n) + text * (n == 50) for n in range(100)],
}
SECRETS = ["plain-" + noise(20), 'a/b+"ö😀\\\n' + noise(9), f"cut-\udc80-{noise(9)}\nmore"]


def found_by_digest(agent, secret):
    fact = str(TextDigest.of(secret))

    def find(repository, view):
        return scanning.find_purged([fact], view.objects, view.commits().values(), repository.disk)

    return handle_of(agent).read(find).get(fact)


@pytest.mark.parametrize("form", FORMS)
def test_whatever_purge_rewrites_is_found_by_its_digest(here, form):
    chance = random.Random(form)
    places = {
        "memory": lambda agent, value: agent.save("a", value),
        "meta": lambda agent, value: agent.save("a", meta={"k": value}),
        "side log": lambda agent, value: (agent.save("a"), agent.side_log("log").append(value)),
    }
    cases = [
        ("memory", 0, 2),
        ("memory", 1, 0),
        ("memory", 2, 0),
        ("meta", 1, 1),
        ("side log", 1, 0),
    ]
    for place, number, depth in cases:
        secret, agent = SECRETS[number], here.store.agent(f"{place}{number}")
        value = FORMS[form](nested(secret, depth, chance))
        if place == "meta" and len(encoding.dumps(value, root="")) > 30_000:
            continue
        places[place](agent, value)
        assert found_by_digest(agent, secret) == secret
        report = agent.purge(secret)
        assert report.checkpoints or report.records
        assert found_by_digest(agent, secret) is None


@pytest.mark.parametrize("secret", SECRETS)
def test_a_step_name_is_found_by_its_digest(here, secret):
    here.save(f"use {secret}")
    assert found_by_digest(here, secret) == secret


def test_a_text_that_is_longer_than_a_chunk(here):
    secret = noise(80_000)
    here.save("a", across_a_cut(secret[:70_000] + "!" + secret[70_001:]))
    here.save("b", across_a_cut(secret))
    assert found_by_digest(here, secret) == secret
    report = here.purge(secret)
    assert (report.checkpoints, here.load().memory) == ((2,), across_a_cut(report.replacement))


def test_a_cut_anywhere_in_an_escape(here):
    secret = 'k/"' + noise(6)
    written = nested(secret, 2, random.Random(0), rate=1)
    text, batch = PurgedText(secret), Batch()
    for cut in range(len(written)):
        folder = FolderWriter("str", batch)
        for chunk in ("." * 5000 + written[:cut], written[cut:] + "." * 5000):
            folder.add(SUFFIXES["str", "file"], batch.add_file(chunk.encode()))
        scrubber = Scrubber(text, Overlay(None, batch), batch)
        purged = encoding.decode(scrubber.entry(folder.finish()).entry, scrubber.source)
        assert json.loads(json.loads(purged.strip("."))) == text.replacement


@pytest.mark.parametrize("separator", ["\n", " "])
@pytest.mark.parametrize("seed", range(2))
def test_versions_of_a_long_text_become_what_saving_them_purged_would_give(seed, separator):
    chance, secret = random.Random(seed), "k/" + noise(900 if seed % 2 else 6)
    text, stored, made = PurgedText(secret), Batch(), Batch()

    def words(count):
        pieces = [chance.randbytes(chance.randrange(400)).hex() for _ in range(count)]
        for _ in range(chance.randrange(3)):
            pieces.insert(chance.randrange(count), nested(secret, chance.randrange(3), chance, 0.1))
        return separator.join(pieces).encode()

    def store(data, batch):
        folder = FolderWriter("str", batch)
        for chunk in chunking.chunks_of(data):
            folder.add(SUFFIXES["str", "file"], batch.add_file(chunk))
        return folder.finish()

    scrubber, value = Scrubber(text, Overlay(None, stored), made), words(3000)
    for _ in range(12):
        at = chance.choice([len(value)] * 3 + [0, chance.randrange(len(value))])
        value = value[:at] + words(chance.randrange(1, 200)) + value[at + chance.randrange(9000) :]
        purged, expected = scrubber.entry(store(value, stored)), text.redact_bytes(value)
        assert (purged.entry, purged.growth) == (
            store(expected, Batch()),
            len(expected) - len(value),
        )
        kept = Overlay(None, stored, made)
        assert b"".join(map(kept.read_file, raw_text.chunks(kept, purged.entry))) == expected


def test_a_growing_text_is_searched_in_proportion_to_what_is_stored(here, monkeypatch):
    searched, value, holds = [], "hunter2hunter2\n", spellings.holds
    agent = here.store.agent("a")
    for number in range(80):
        value += "".join(f"line {number} {j} {'x' * 80}\n" for j in range(400))
        agent.save("a", {"text": value})
    monkeypatch.setattr(spellings, "holds", lambda d, t: searched.append(len(d)) or holds(d, t))
    assert len(agent.purge("hunter2hunter2", dry_run=True).checkpoints) == 80
    assert len(value) < sum(searched) < 8 * len(value)  # Each version whole would be 40 times.


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.folder
def test_the_events_and_logs_lose_every_spelling(here, depth):
    secret = "k/+&" + noise(12)
    written = nested(secret, depth, random.Random(depth))
    here.save("a")
    here.store.record_event("note", f"saw {written}", here.name)
    (here.store.path / "push.log").write_text(f"{written}\n{secret}\n")
    assert here.purge(secret, dry_run=True).events == here.purge(secret).events == 3
    assert not spellings.holds(every_byte(here.store.path), secret.encode())
    assert [event.kind for event in here.store.events() if "***" in event.cause] == ["note"]


@pytest.mark.parametrize("depth", [1, 3])
def test_the_gate_gives_the_path_of_any_spelling_and_shows_none(here, remote, depth):
    chance, purged = random.Random(depth), "k/+&" + noise(12)
    here.save("a", purged)
    here.purge(purged)
    keys = [nested(text, depth, chance) for text in (fake_key(), fake_key(1), purged)]
    here.save("b", {"value": keys[0], keys[1]: 1, "again": across_a_cut(keys[2])})
    with pytest.raises(SecretsFoundError) as error:
        here.push(remote)
    assert {(secret.kind, secret.path[1]) for secret in error.value.secrets} == {
        ("Anthropic key", "value"),
        ("Anthropic key", "sk-ant-********AA"),
        (rules.PURGED, "again"),
    }
