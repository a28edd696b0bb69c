import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wack_lens.engine.forest import Forest, pack, padded_waves, tree_waves

prompt_lists = st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=9), min_size=1, max_size=12)


@given(prompt_lists)
def test_each_distinct_prefix_is_one_node(prompts):
    forest = Forest()
    for prompt in prompts:
        assert [forest.token[node] for node in forest.insert(prompt)] == prompt
    assert len(forest) == len({tuple(p[:n]) for p in prompts for n in range(1, len(p) + 1)})


@given(prompt_lists, st.integers(1, 7))
def test_a_query_sees_exactly_its_own_prefix(prompts, width):
    forest = Forest()
    lines = [forest.insert(prompt) for prompt in prompts]
    prefix = {node: line[: at + 1] for line in lines for at, node in enumerate(line)}
    rows = pack(forest, np.arange(len(forest)), width)
    assert rows.queries.shape[1] <= width
    assert rows.queries.ravel()[: len(forest)].tolist() == list(range(len(forest)))
    for queries, keys, visible in zip(rows.queries, rows.keys, rows.visible, strict=True):
        assert [keys[seen].tolist() for seen in visible] == [prefix[node] for node in queries]


@given(prompt_lists, st.integers(1, 30))
def test_waves_hold_every_prompt_once_and_padded_ones_fit(prompts, limit):
    ones = [1] * len(prompts)
    padded = list(padded_waves(prompts, ones, limit))
    for waves in (list(tree_waves(prompts, ones, limit)), padded):
        assert sorted(index for wave in waves for index in wave) == list(range(len(prompts)))
    assert all(len(w) == 1 or len(w) * max(len(prompts[i]) for i in w) <= limit for w in padded)


def test_a_variant_shares_all_but_the_last_token():
    forest = Forest()
    plain, steered = forest.insert([5, 6, 7]), forest.insert([5, 6, 7], {2: 1})
    assert plain[:2] == steered[:2]
    assert forest.marks == {steered[2]: 1}
    forest.prune(3)
    assert (len(forest), forest.marks) == (3, {})
    assert forest.insert([5, 6, 7], {2: 2}) == steered
