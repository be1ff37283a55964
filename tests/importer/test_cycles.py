from hypothesis import given
from hypothesis import strategies as st

from runroster.importer import cycles

IDS = st.sampled_from("abcdefgh")


@given(st.dictionaries(IDS, st.lists(IDS, max_size=3)))
def test_a_task_is_on_a_cycle_exactly_if_it_waits_for_itself(blockers):
    def waits_for_itself(task_id):
        reached = set(blockers[task_id])
        for _ in blockers:
            reached |= {blocker for each in reached for blocker in blockers.get(each, ())}
        return task_id in reached

    assert sorted(cycles.find(blockers)) == sorted(filter(waits_for_itself, blockers))


def test_a_long_chain_between_two_long_cycles_needs_no_recursion():
    size = 5000
    blockers = {
        f"{name}{n}": [f"{name}{(n + 1) % size}"] for name in ("a", "chain", "b") for n in range(size)
    }
    blockers["a0"].append("chain0")
    blockers[f"chain{size - 1}"] = ["b0"]
    assert set(cycles.find(blockers)) == {key for key in blockers if not key.startswith("chain")}
