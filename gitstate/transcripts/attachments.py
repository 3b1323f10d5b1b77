"""The rules about images and PDFs. A fix changes one block, and leaves the rest of its message."""

import re
from collections.abc import Callable
from functools import partial
from itertools import accumulate

from gitstate.transcripts import media, providers, refusals
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.model import Attachment, Fault, Message, Replay, Role, Stage
from gitstate.transcripts.providers import MANY_IMAGES, Limits
from gitstate.transcripts.refusals import IMAGE, PDF, SIZE, number_in
from gitstate.transcripts.values import Path, value_at

TOTALS = "too-many-attachments"
_CODES = {IMAGE: "invalid-image", PDF: "invalid-document"}
_NAMES = {IMAGE: "image", PDF: "PDF"}


class _Item:
    """An attachment, where it is, and what its header says."""

    side = pages = size = 0
    is_removed = False

    def __init__(self, found: Attachment, message: Message, position: int, path: Path) -> None:
        self.found, self.message, self.position, self.path = found, message, position, path
        self.topic = IMAGE if found.is_image else PDF


def attachment_faults(format: Format, replay: Replay) -> list[Fault]:
    items = [
        _Item(found, message, position, path)
        for position, message in enumerate(replay.messages)
        if message.role != Role.ASSISTANT and not message.fixed
        for path, found in format.attachments(message.value)
    ]
    return _Review(format, replay, items).faults if items else []


def _stated_limits(replay: Replay, limits: Limits) -> Limits:
    """Limits change, so a number in a stored error outranks ours."""
    image, pdf, size = (refusals.about(replay, topic) for topic in (IMAGE, PDF, SIZE))
    stated = {
        "side": number_in(image, r"# ?(?:px|pixels)"),
        "image_size": number_in(image, r"> # bytes")
        or number_in(image, r"# ?MB (?:max|API)") << 20,
        "images": number_in(image, r"images > #|max\D{0,12}# images"),
        "pages": number_in(pdf, r"max\D{0,12}# (?:PDF )?pages"),
        "request_size": number_in(size, r"max\D{0,12}# ?MB") << 20,
        "checks_types": bool(image),
    }
    return limits._replace(**{name: value for name, value in stated.items() if value})  # type: ignore[arg-type]


class _Review:
    def __init__(self, format: Format, replay: Replay, items: list[_Item]) -> None:
        self.format, self.replay, self.items = format, replay, items
        self.limits = limits = providers.limits_of(format.provider, replay.model)
        if replay.refusals:
            self.limits = limits = _stated_limits(replay, limits)
        self.accepted = replay.count_accepted()
        self.faults: list[Fault] = []
        for item in items:
            self._check(item)
        self._check_many_images()
        self._check_total(IMAGE, limits.images, "images", lambda item: item.topic == IMAGE)
        self._check_total(PDF, limits.pages, "pages", lambda item: item.pages)
        self._check_total(SIZE, limits.request_size, "bytes of base64", lambda item: item.size)
        for topic, error in refusals.unexplained(replay, self.faults).items():
            for item in self._suspects(topic, error):
                self._remove(item, "was refused by the provider", is_certain=True)

    def _check(self, item: _Item) -> None:
        if item.found.data is None:
            return
        file, limits = media.File(item.found.data), self.limits
        item.size = file.encoded_size
        # A reply after it is proof in a host's file. A list may have been put together by hand.
        is_certain = limits.checks_types and not self.format.is_session_file
        if item.topic == PDF:
            if not media.is_pdf(file):
                self._remove(item, "does not hold a PDF", is_certain)
            elif limits.pages:
                item.pages = media.page_count(file)
                if item.pages > limits.pages:
                    self._remove(
                        item, f"has {item.pages:,} pages, over the limit of {limits.pages}"
                    )
            return
        image = media.image_in(file)
        if image is None:
            self._remove(item, "does not hold an image", is_certain)
            return
        item.side = max(image.width, image.height)
        if limits.checks_types and image.type == "other":
            self._remove(item, "is not a PNG, JPEG, GIF or WebP", is_certain)
        elif 0 < limits.side < item.side:
            self._remove(
                item, f"is {image.width}x{image.height} px, over the limit of {limits.side}"
            )
        elif 0 < limits.image_size < item.size:
            limit = f"over the limit of {limits.image_size:,}"
            self._remove(item, f"takes {item.size:,} bytes of base64, {limit}")
        elif limits.checks_types and item.found.type is not None and item.found.type != image.type:
            problem = f"an image is labelled {item.found.type[:40]!r}, but is a {image.type}"
            block = item.found.relabel(value_at(item.message.value, item.path), image.type)
            self._report(item, problem, "corrected the label", block, is_certain)

    def _remaining(self) -> list[_Item]:
        return [item for item in self.items if not item.is_removed]

    def _check_many_images(self) -> None:
        images, limit = [i for i in self._remaining() if i.topic == IMAGE], self.limits.side_of_many
        for item in images if limit and len(images) > MANY_IMAGES else ():
            if item.side > limit:
                why = f"has a side of {item.side} px, over the {limit} allowed among so many images"
                self._remove(item, why, is_certain=images[MANY_IMAGES].position >= self.accepted)

    def _check_total(self, topic: str, limit: int, unit: str, of: Callable[[_Item], int]) -> None:
        items = [item for item in self._remaining() if of(item)]
        totals = list(accumulate(map(of, items), initial=0))
        if not limit or totals[-1] <= limit:
            return
        first = next(item for item, total in zip(items, totals[1:], strict=True) if total > limit)
        total = f"{totals[-1]:,} {unit}, over the limit of {limit:,}"
        if first.position < self.accepted and not refusals.about(self.replay, topic):
            problem = f"the attachments come to {total}, but the provider went on answering"
            self.faults.append(Fault.warning(TOTALS, first.message.index, problem))
            return
        # The text of the request counts too.
        excess = totals[-1] - limit + (limit // 10 if topic == SIZE else 0)
        for item in sorted(items, key=of, reverse=True):  # Of equals, the oldest goes first.
            if excess <= 0:
                break
            excess -= of(item)
            self._remove(item, f"is among attachments that come to {total}", is_certain=True)
            self.faults[-1].code = TOTALS

    def _suspects(self, topic: str, error: str) -> list[_Item]:
        """For a refusal that no header explains, the blocks that it must be about."""
        items = [i for i in self._remaining() if topic in (i.topic, SIZE)]
        turn = refusals.named_turn(self.replay, error)
        new = [item for item in items if item.position >= self.accepted]
        suspects = [item for item in items if item.message in turn] or new
        if topic == SIZE:
            return suspects
        place = [int(n) for n in re.findall(r"content\.(\d{1,9})", error)]
        exact = [i for i in suspects if [key for key in i.path if isinstance(key, int)] == place]
        return exact if exact and len(turn) == 1 else suspects

    def _remove(self, item: _Item, why: str, is_certain: bool = False) -> None:
        name, old = _NAMES[item.topic], value_at(item.message.value, item.path)
        article = "an" if item.topic == IMAGE else "a"
        note = f"[gitstate] {article.title()} {name} was removed here, as it {why}."
        remedy, block = f"replaced the {name} with a note", self.format.text_block(note, old)
        fault = self._report(item, f"{article} {name} {why}", remedy, block, is_certain)
        fault.removes, item.is_removed = item.size, fault.severity == "error"

    def _report(
        self, item: _Item, problem: str, remedy: str, block: object, is_certain: bool
    ) -> Fault:
        message, code = item.message, _CODES[item.topic]
        fix = partial(message.set, item.path, block)
        is_blamed = is_certain or refusals.about(self.replay, item.topic)
        if item.position < self.accepted and not is_blamed:
            problem += ", but the provider went on answering"
            self.faults.append(Fault.warning(code, message.index, problem))
        else:
            self.faults.append(Fault(code, message.index, problem, remedy, Stage.ATTACHMENTS, fix))
        return self.faults[-1]
