"""A notice: something that rcai has found, and that its user should know before trusting a result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self


class Notice(str):
    """A finding with its cure. It reads as its message, and code tells it by its `kind`, never by its words.

    Attributes:
        kind: A short fixed name, such as "ignores-seed". Stored notices keep it, so it never changes.
        subject: The policy or variant that it is about. It is empty where `fact` names its own subject.
        fact: What was found and why it matters, in whole sentences.
        cure: What to do about it, in whole sentences. It may be empty.
    """

    kind: str
    subject: str
    fact: str
    cure: str

    def __new__(cls, kind: str, fact: str, cure: str = "", subject: str = "") -> Self:
        finding = f"{subject}: {fact}" if subject else fact
        notice = super().__new__(cls, f"{finding} {cure}".strip())
        notice.kind = kind
        notice.subject = subject
        notice.fact = fact
        notice.cure = cure
        return notice

    def __getnewargs__(self) -> tuple[str, str, str, str]:  # type: ignore[override]
        return self.kind, self.fact, self.cure, self.subject

    @property
    def finding(self) -> str:
        """The message without its cure."""
        return f"{self.subject}: {self.fact}" if self.subject else self.fact

    def record(self) -> dict[str, str]:
        """The notice as JSON holds it."""
        return {"kind": self.kind, "subject": self.subject, "fact": self.fact, "cure": self.cure}


def from_records(records: Iterable[Mapping[str, str]]) -> tuple[Notice, ...]:
    """The notices whose `record`s these are."""
    return tuple(Notice(**record) for record in records)


def kinds(notices: Iterable[str]) -> set[str]:
    """The kinds that occur among these."""
    return {notice.kind for notice in notices if isinstance(notice, Notice)}


def joined(notices: Iterable[str]) -> list[Notice]:
    """These notices as they are shown: those of one kind and cure become one, which keeps every fact.

    Subjects that share a fact are listed before it. Plain text counts as a notice that is joined with no other.
    """
    groups: dict[tuple[str, str], list[Notice]] = {}
    for text in notices:
        if not isinstance(text, Notice):
            groups["", text] = [Notice("remark", text)]
        elif text not in (group := groups.setdefault((text.kind, text.cure), [])):
            group.append(text)
    return [group[0] if len(group) == 1 else _as_one(group) for group in groups.values()]


def _as_one(group: Sequence[Notice]) -> Notice:
    kind, cure = group[0].kind, group[0].cure
    subjects: dict[str, list[str]] = {}
    for notice in group:
        subjects.setdefault(notice.fact, []).append(notice.subject)
    findings = [Notice(kind, fact, subject="; ".join(filter(None, own))) for fact, own in subjects.items()]
    return Notice(kind, " ".join(findings), cure)
