from tests.support.soak import soak


def test_a_short_soak_loses_no_text_and_leaves_no_state():
    kinds, _ = soak(1500, rounds=1)
    assert len(kinds) == 9
