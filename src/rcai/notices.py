"""A notice: something that rcai has found, and that its user should know before trusting a result."""

from collections.abc import Iterable, Mapping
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

    def record(self) -> dict[str, str]:
        """The notice as JSON holds it."""
        return {"kind": self.kind, "subject": self.subject, "fact": self.fact, "cure": self.cure}


def from_records(records: Iterable[Mapping[str, str]]) -> tuple[Notice, ...]:
    """The notices whose `record`s these are."""
    return tuple(Notice(**record) for record in records)
