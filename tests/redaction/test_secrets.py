"""The secret gate: what it stops, and what it must let through."""

import base64
import json
import random
import string

import pytest

from gitstate.errors import SecretsFoundError
from gitstate.redaction import rules
from tests.remotes.support import across_a_cut, fake_key, is_cut, noise, refs_of
from tests.support import DATA, needs_data

UPPER = string.ascii_uppercase + "234567"
KEY = fake_key()
BODY = "\n".join(noise(64, seed=line) for line in range(5))
KEYS = [
    ("Anthropic key", KEY),
    ("OpenAI key", "sk-" + noise(20) + "T3Blb" + "kFJ" + noise(20, seed=1)),
    ("OpenAI key", "sk-" + "proj-" + noise(74) + "T3Blb" + "kFJ" + noise(74, seed=1)),
    ("AWS key", "AK" + "IA" + noise(16, UPPER)),
    ("AWS secret key", "AWS_SECRET_" + "ACCESS_KEY=" + noise(40)),
    ("GitHub token", "gh" + "p_" + noise(36)),
    ("GitHub token", "github_" + "pat_" + noise(22) + "_" + noise(59)),
    ("GitLab token", "gl" + "pat-" + noise(20)),
    ("Google key", "AI" + "za" + noise(35)),
    ("Google client secret", "GOC" + "SPX-" + noise(28)),
    ("Slack token", "xo" + "xb-123456789012-1234567890123-" + noise(24)),
    ("Hugging Face token", "h" + "f_" + noise(34, string.ascii_letters)),
    ("npm token", "np" + "m_" + noise(36)),
    ("PyPI token", "pypi-" + "AgEIcHlwaS5vcmc" + noise(80)),
    ("Stripe key", "sk_" + "live_" + noise(24)),
    ("SendGrid key", "S" + "G." + noise(22) + "." + noise(43)),
    ("Azure key", "Account" + "Key=" + noise(86) + "=="),
    ("AWS key", "AB" + "IA" + noise(16, UPPER)),
    ("AWS secret key", "aws_" + f"secret_key = '{noise(40)}'"),
    ("GitLab token", "gl" + "cbt-64_" + noise(20)),
    ("GitLab token", "GR13" + "48941" + noise(20)),
    ("Slack token", "https://hooks." + f"slack.com/services/T{noise(8)}/B{noise(9)}/{noise(24)}"),
    ("PyPI token", "pypi-" + "AgENdGVzdC5weXBpLm9yZw" + noise(80)),
    ("Stripe key", "rk_" + "live_" + noise(99)),
    *(
        ("private key", f"-----BEGIN {kind}PRIVATE " + f"KEY{block}-----\n{BODY}")
        for kind, block in [(k, "") for k in ("", "RSA ", "DSA ", "EC ", "SSH2 ENCRYPTED ")]
        + [("PGP ", " BLOCK")]
    ),
    ("private key", "PuTTY-User-" + f"Key-File-3: ssh-rsa\n{BODY}\nPrivate-Lines: 5\n{BODY}"),
    ("private key", "-----BEGIN OPENSSH " + f"PRIVATE KEY-----\n{BODY}"),
    ("private key", "-----BEGIN ENCRYPTED " + f"PRIVATE KEY-----\n{BODY}"),
    ("password in a URL", "postgres://app:" + noise(14) + "@db.example.invalid/app"),
]


def finds(agent, remote):
    with pytest.raises(SecretsFoundError) as error:
        agent.push(remote)
    return error.value


@pytest.mark.parametrize(("kind", "key"), KEYS, ids=[kind for kind, _ in KEYS])
def test_each_kind_is_found_however_it_was_printed(kind, key):
    for text in (key, f"one\n{key}\ntwo", f"\x1b[32m{key}\x1b[0m", f'export KEY="{key}"'):
        for _ in range(3):
            assert {found for found, _ in rules.find(text.encode())} == {kind}
            text = json.dumps(text)


@pytest.mark.parametrize("user", ["app", "", "me@server", "a.b%40c"])
def test_a_url_password_may_hold_any_punctuation(user):
    inside = [f"Tr0ub{mark}4dor3xQ" for mark in string.punctuation if mark not in '"\\']
    inside = [password for password in inside if "@" not in user or "/" not in password]
    for password in (*inside, "Tr0ub4dor%403xQ", "Tr0ub4dor3xQ==", "$Tr0ub4dor", noise(1500)):
        for host in ("db.invalid:5432/app?by=a@b", "[::1]", "10.0.0.1"):
            url = f"scheme://{user}:{password}@{host}"
            for text in (url, json.dumps([url, "a@b"]).replace("/", "\\/")):
                assert list(rules.find(text.encode())) == [("password in a URL", password)]


@pytest.mark.parametrize(
    "url",
    [
        "http://localhost:5173/@vite/client and http://localhost:5173/node_modules/@types/a",
        "https://example.invalid:8443/users?mail=someone@example.invalid",
        "git+ssh://git@example.invalid:Team2/repository.git@main http://host:port/v1/users/@me",
        "docker://alpine:3.18-slim@sha256:0123",
        "http://[2001:db8::1234:5678]:80/@name",
        "['http://localhost:3000','someone@example.invalid']",
        "https://registry.invalid/a:b/long/path/@scope/name",
        "http://localhost:${PORT}/node_modules/@vite http://localhost:$PORT/node_modules/@vite",
        *(f"amqp://app:{name}@host" for name in ("$DB_LOGIN", "${DB_LOGIN}", "{self.login}")),
        *(f"amqp://app:{name}@host" for name in ("<your-login>", "%(login)s", "********")),
    ],
)
def test_a_port_or_a_placeholder_is_no_password(url):
    assert list(rules.find(url.encode())) == []


def test_a_push_stops_with_the_checkpoint_and_path_masked(here, remote):
    here.save("clean", {"messages": [{"content": noise(300, seed=n)} for n in range(300)]})
    here.append("leak", {"messages": [{"content": f"$ env\nKEY={KEY}\n"}]})
    here.append("later", {"messages": [{"content": "more"}]})
    here.restore("clean")
    error = finds(here, remote)
    (secret,) = error.secrets
    assert (secret.checkpoint, secret.path) == (2, ("memory", "messages", 300, "content"))
    assert "@2 memory.messages[300].content: Anthropic key sk-ant-********AA" in str(error)
    assert refs_of(remote) == []


def test_every_place_is_searched(here, remote):
    keys = [fake_key(seed) for seed in range(6)]
    short = "gh" + "p_" + noise(36)
    memory = {keys[0]: 1, "raw": b"\0\xff" + keys[1].encode(), short: noise(40_000)}
    here.save(keys[2], memory, [keys[3]], meta={"note": keys[4]}, extra=[(keys[5],)])
    error = finds(here, remote)
    assert {secret.path for secret in error.secrets} == {
        ("memory", "sk-ant-********AA"),
        ("memory", f"ghp_{short[4:7]}********{short[-2:]}"),
        ("memory", "raw"),
        ("step",),
        ("decisions", 0),
        ("meta", "note"),
        ("extra", 0, 0),
    }
    assert not any(key[14:24] in f"{error} {error.secrets}" for key in (*keys, short))


@pytest.mark.parametrize("kind", [str, str.encode])
def test_a_key_that_spans_two_chunks_is_found(here, remote, kind):
    assert is_cut(KEY)
    here.save("half", kind(across_a_cut(KEY[:10])))
    here.push(remote)
    here.save("whole", kind(across_a_cut(KEY)))
    assert [(s.checkpoint, s.path) for s in finds(here, remote).secrets] == [(2, ("memory",))]


def test_an_allowed_secret_does_not_stop_later_pushes_but_a_new_one_does(here, remote):
    here.save("leak", {"messages": [KEY]})
    here.push(remote, allow_secrets=True)
    here.append("next", {"messages": ["harmless"]})
    assert here.push().sent == 1
    here.append("again", {"messages": [fake_key(1)]})
    assert [secret.path for secret in finds(here, remote).secrets] == [("memory", "messages", 2)]


def test_what_only_resembles_a_key_is_no_find():
    chance = random.Random(0)
    blob = base64.urlsafe_b64encode(chance.randbytes(3000)).decode()
    harmless = [
        *(blob + "-" + key + "-" + blob for _, key in (KEYS[3], KEYS[5], KEYS[8])),
        base64.encodebytes(chance.randbytes(500_000)).decode(),
        base64.urlsafe_b64encode(chance.randbytes(500_000)).decode(),
        "AAAA" * 40 + "AS" + "IA" + "A" * 200,
        'if line.startswith("-----BEGIN RSA ' + 'PRIVATE KEY-----"): return True',
        "postgres://user:password@localhost/db https://me:${TOKEN}@example.invalid",
        "ANTHROPIC_API_KEY=sk-ant-... and task-" + noise(48),
    ]
    assert [found for text in harmless for found in rules.find(text.encode())] == []


@needs_data
def test_the_public_files_push_without_a_false_alarm(here, remote):
    files = [path for path in sorted(DATA.rglob("*")) if path.is_file()]
    here.save("bytes", {str(place): path.read_bytes() for place, path in enumerate(files)})
    requests = [json.loads(path.read_bytes()) for path in DATA.glob("requests/**/*.json")]
    assert len(requests) > 100
    here.save("values", requests)
    assert here.push(remote).sent == 2
