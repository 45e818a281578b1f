import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fum_model.timeline import HOUR, NEVER, Activity, Timeline

entries = st.dictionaries(st.tuples(st.integers(0, 3), st.integers(0, 200)), st.integers(1, 9))


def timeline_of(counts, published=(NEVER,) * 4, withdrawn=(NEVER,) * 4):
    article, hour = np.array(list(counts), int).reshape(-1, 2).T
    views = np.repeat(np.array(list(counts.values()), float)[:, None], 3, 1)
    return Timeline(Activity(article, hour * HOUR, views), np.array(published), np.array(withdrawn))


@settings(derandomize=True, deadline=None)
@given(entries, st.integers(0, 200))
def test_nothing_after_a_cutoff_reaches_it(counts, hour):
    as_of, every = hour * HOUR, np.arange(4)
    full, past = timeline_of(counts), timeline_of({k: n for k, n in counts.items() if k[1] <= hour})
    assert np.array_equal(full.features(every, as_of), past.features(every, as_of))
    assert np.array_equal(full.candidates(as_of, 48 * HOUR), past.candidates(as_of, 48 * HOUR))
    in_a_day = [
        sum(n for (a, h), n in counts.items() if a == i and hour - 24 < h <= hour) for i in every
    ]
    assert full.counts(every, as_of, 24 * HOUR)[:, 0].tolist() == in_a_day


def test_candidates_are_recent_published_and_not_withdrawn():
    published = [99 * HOUR, 100 * HOUR, 10 * HOUR, 10 * HOUR]
    timeline = timeline_of({(1, 90): 1, (2, 90): 1}, published)
    assert timeline.candidates(100 * HOUR, 48 * HOUR).tolist() == [True, False, True, False]
    withdrawn = timeline_of({(2, 90): 1}, published, [NEVER, NEVER, 100 * HOUR, NEVER])
    assert withdrawn.candidates(100 * HOUR, 48 * HOUR).tolist() == [True, False, False, False]
