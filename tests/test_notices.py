"""Notices of one kind are shown as one, and no fact is lost."""

import pickle

from hypothesis import given
from hypothesis import strategies as st

from rcai.notices import Notice, joined


def test_notices_that_differ_in_their_numbers_keep_both_facts():
    one = Notice("stuck", "seed 3 is stuck.", "Lower --lr.", "a at η = 0")
    many = Notice("stuck", "9 of 10 seeds are stuck.", "Lower --lr.", "a at η = 1")
    same = Notice("stuck", "seed 3 is stuck.", "Lower --lr.", "b")
    assert joined([one, "Other text.", many, same, one]) == [
        "a at η = 0; b: seed 3 is stuck. a at η = 1: 9 of 10 seeds are stuck. Lower --lr.",
        "Other text.",
    ]


def _one_of(name):
    return st.integers(0, 2).map(lambda number: f"<{name} {number}>")


@given(st.lists(st.builds(Notice, _one_of("kind"), _one_of("fact"), _one_of("cure"), _one_of("subject"))))
def test_every_fact_stays_with_its_subject_and_its_cure(notices):
    shown = joined(notices)
    assert len(shown) == len({(notice.kind, notice.cure) for notice in notices})
    for notice in notices:
        (group,) = [each for each in shown if (each.kind, each.cure) == (notice.kind, notice.cure)]
        subjects = group.fact.split(f": {notice.fact}")[0].split("<fact")[-1]
        assert group == notice or (notice.fact in group.fact and notice.subject in subjects)


def test_a_notice_crosses_between_processes_whole():
    notice = Notice("stuck", "It is stuck.", "Lower --lr.", "a")
    assert pickle.loads(pickle.dumps(notice)).record() == notice.record()
