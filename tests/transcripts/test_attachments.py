"""Images and PDFs that a provider refuses, in every format."""

import base64
import struct
import zlib

import pytest

from gitstate.transcripts import check_history, media, repair_history
from tests.transcripts.histories import HOSTS, LISTS, codes
from tests.transcripts.stuck import CLAUDE, encoded, image, pdf, png, session, with_blocks

SMALL, PDF = png(9, 9), "application/pdf"
every_format = pytest.mark.parametrize("format", LISTS + HOSTS)


def mended(records, code, **options):
    assert set(codes(check_history(records, **options))) == {code}
    repair = repair_history(records, **options)
    assert repair.report.findings == ()
    before, after = str(records), str(repair.messages)
    assert all(f"said-{n}" in after for n in range(5) if f"said-{n}" in before)
    return repair


@every_format
@pytest.mark.parametrize(
    "make",
    [lambda: png(8001, 1), lambda: b"<html>", lambda: b"BM" * 20],
)
def test_only_the_offending_image_is_replaced(format, make):
    bad, good = image(make(), format=format), image(png(8000, 1), format=format)
    repair = mended(with_blocks(format, [bad, good]), "invalid-image", model=CLAUDE)
    assert encoded(make()) not in str(repair.messages)
    assert str(good) in str(repair.messages)
    assert str(repair.messages).count("[gitstate]") == 1
    assert [change.removed_bytes for change in repair.changes] == [len(encoded(make()))]


@every_format
def test_a_wrong_label_is_corrected(format):
    records = with_blocks(format, [image(SMALL, "image/jpeg", format)])
    repair = mended(records, "invalid-image", model=CLAUDE)
    assert repair.messages == with_blocks(format, [image(SMALL, format=format)])


@every_format
def test_a_limit_is_a_warning_where_the_provider_went_on(format):
    records = with_blocks(format, [image(png(9000, 1), format=format)], answered=True)
    report = check_history(records, model=CLAUDE)
    assert [(f.code, f.severity) for f in report.findings] == [("invalid-image", "warning")]
    assert repair_history(records, model=CLAUDE).messages == records


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "gemini", "langchain", "pi"])
def test_with_no_model_only_the_bytes_are_judged(format):
    assert (
        check_history(with_blocks(format, [image(png(9000, 1), "image/gif", format)])).findings
        == ()
    )
    mended(with_blocks(format, [image(b"404 Not Found", format=format)]), "invalid-image")


def test_another_models_answer_proves_nothing():
    records = with_blocks("claude-code", [image(png(9000, 1))], answered=True)
    assert codes(check_history(records, model="claude-opus-4-8")) == ["invalid-image"]
    assert check_history(records, model="glm-5").findings == ()


def test_the_size_of_an_image_is_that_of_its_base64():
    most = (5 << 20) // 4 * 3 - len(SMALL)
    assert check_history(with_blocks("anthropic", [image(png(9, 9, most))])).ok
    mended(with_blocks("anthropic", [image(png(9, 9, most + 1))]), "invalid-image")


def test_the_twenty_first_image_makes_an_old_wide_one_too_wide():
    wide, small = image(png(2001, 1)), image(SMALL)
    assert check_history(session([[wide], [small] * 19])).findings == ()
    repair = mended(session([[wide], [small] * 20]), "invalid-image")
    assert [change.index for change in repair.changes] == [4]
    assert check_history(session([[wide], [small] * 20, []])).ok


@pytest.mark.parametrize(("model", "most"), [(CLAUDE, 100), ("claude-opus-4-8", 600), (None, 600)])
def test_of_too_many_images_the_oldest_go(model, most):
    blocks = [image(png(9, n + 1)) for n in range(most + 2)]
    assert check_history(with_blocks("anthropic", blocks[2:]), model=model).findings == ()
    repair = mended(with_blocks("anthropic", blocks), "too-many-attachments", model=model)
    assert repair.messages[-1]["content"][3:] == blocks[2:]


def test_of_too_many_bytes_the_largest_go():
    blocks = [image(png(9, 9, 3_000_000))] * 7 + [image(png(9, 9, 3_900_000))]
    repair = mended(
        with_blocks("anthropic", [*blocks, image(png(9, 9, 900_000))]), "too-many-attachments"
    )
    assert [change.removed_bytes // 10**5 for change in repair.changes] == [52]


@pytest.mark.parametrize("format", [f for f in LISTS + HOSTS if f != "pi"])
def test_a_long_pdf_depends_on_the_model(format):
    records = with_blocks(format, [image(pdf(101), PDF, format)])
    assert check_history(records, model="claude-opus-4-8").findings == ()
    assert check_history(with_blocks(format, [image(pdf(100), PDF, format)]), model=CLAUDE).ok
    assert "101 pages" in str(mended(records, "invalid-document", model=CLAUDE).messages)


@pytest.mark.parametrize(
    ("error", "bad"),
    [
        ("400 image dimensions exceed max allowed size: 1,500 pixels", image(png(1600, 1))),
        ("400 image exceeds maximum: 1500 bytes > 1000 bytes", image(png(9, 9, 1000))),
        ("400 A maximum of 40 PDF pages may be provided.", image(pdf(41), PDF)),
    ],
)
def test_a_number_in_the_error_outranks_ours(error, bad):
    rows = session([[bad], [image(SMALL), image(pdf(2), PDF)]])
    assert check_history(rows).findings == ()
    repair = repair_history(session(rows, error))
    assert [change.index for change in repair.changes] == [4, len(rows)]


@pytest.mark.parametrize(
    ("error", "removed"),
    [
        ("PDF is password protected. Please double press esc to edit your message.", [3]),
        ("API Error: 400 Could not process image", [1, 2]),
        ("400 messages.8.content.0.tool_result.content.1.image.source: Could not process", [2]),
        ("400 messages.4.content.0.tool_result.content.0.image.source: Could not process", [0]),
    ],
)
def test_the_error_finds_a_block_that_looks_sound(error, removed):
    blocks = [image(png(9, n + 1)) for n in range(3)] + [image(pdf(2), PDF)]
    kept = str(repair_history(session(session([blocks[:1], blocks[1:]]), error)).messages)
    assert [n for n, block in enumerate(blocks) if str(block) not in kept] == removed


def test_sdk_objects_and_raw_bytes():
    types = pytest.importorskip("google.genai.types")
    parts = [types.Part.from_bytes(data=data, mime_type="image/png") for data in (b"no", SMALL)]
    (turn,) = repair_history([types.UserContent(parts)]).messages
    assert [type(part) for part in turn.parts] == [types.Part] * 2
    assert (turn.parts[0].text[:10], turn.parts[1]) == ("[gitstate]", parts[1])


def jpeg(width, height, exif=0):
    segment = b"\xff\xe1" + struct.pack(">H", exif + 2) + b"\xff\xc0" * (exif // 2)
    return b"\xff\xd8" + segment * 3 + b"\xff\xff\xc2\0\x11\x08" + struct.pack(">HH", height, width)


@pytest.mark.parametrize(
    "encode",
    [
        bytes,
        encoded,
        lambda d: base64.encodebytes(d).decode(),
        lambda d: base64.urlsafe_b64encode(d).decode().rstrip("="),
    ],
)
def test_headers_are_read_in_any_encoding(encode):
    riff = b"RIFF\0\0\0\0WEBPVP8"
    for kind, data in [
        ("png", png(300, 200)),
        ("jpeg", jpeg(300, 200, 60_000)),
        ("gif", b"GIF89a" + struct.pack("<HH", 300, 200)),
        ("webp", riff + b" " + bytes(10) + struct.pack("<HH", 300, 200)),
        ("webp", riff + b"L" + bytes(5) + struct.pack("<I", 299 | 199 << 14)),
        ("webp", riff + b"X" + bytes(8) + (299 | 199 << 24).to_bytes(6, "little")),
    ]:
        assert media.image_in(media.File(encode(data))) == (kind, 300, 200)
    for packed in (False, True):
        for before in (0, 1, 2, 100_000):
            assert media.page_count(media.File(encode(pdf(123, packed, before, 100_000)))) == 123
    web = b"%PDF-1.7 <</Linearized 1/L 40/N 88>>".ljust(40)
    assert media.page_count(media.File(encode(web))) == 88
    assert media.page_count(media.File(encode(web + pdf(5)))) == 5
    assert media.page_count(media.File(encode(pdf(123) + bytes(50_000) + pdf(5)))) == 5


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"\xff\xd8" + b"\xff" * 7_000_000,
        lambda: b"%PDF-" + b"<</Pages" * 900_000,
        lambda: b"%PDF-" + b"/ObjStm stream\n%s" % zlib.compress(bytes(10_000_000)) * 700,
    ],
)
def test_little_is_read_of_a_hostile_file(make):
    class Counted(media.File):
        total = 0

        def read(self, at, size):
            self.total += size
            return super().read(at, size)

    file = Counted(encoded(make()))
    assert (media.image_in(file) or (None, 0))[1] == media.page_count(file) == 0
    assert file.total < 6_000_000
