"""A short trial of a batched path against one prompt at a time.

In float32 the logits must simply agree. In lower precision, rounding alone can move one prompt's logits
as far as a wrong mask would, so two other tests take over. Changing tokens that a prompt must not see may
change nothing. And the typical error must be small beside the effect of one token that it does see.
"""

from collections.abc import Callable

import torch

from wack_lens.engine.forward import logits_at
from wack_lens.engine.passes import Path, Single
from wack_lens.models.adapter import Adapter
from wack_lens.models.bridges import Logits, distance

TOLERANCE = 2e-4
_MARGIN = 3
# Token ids, folded into the vocabulary. The odd prompts are read, and the even ones stand between them.
_TRUNK = [464, 3139, 286]
_PROMPTS = [
    [*_TRUNK, 4881, 318, 257, 1748, 543, 468, 867, 661, 290],
    [*_TRUNK, 8031, 373, 262],
    [*_TRUNK, 1310, 1181, 287, 1811, 812],
    [*_TRUNK, 2869, 423],
    [1212, 2420, 389, 407, 845],
    [1858, 547, 734, 1466],
]
_BRANCHES = (517, 749)  # one more token after each prompt that is read, as in decoding


def agrees(adapter: Adapter, new_path: Callable[[], Path]) -> bool:
    """Returns whether the path that `new_path` makes gives the logits of single prompts."""
    expected, found = _readings(Single(adapter)), _readings(new_path())
    error = distance(found, expected)
    if error.max() < TOLERANCE:
        return True
    if adapter.dtype == torch.float32 and not adapter.is_quantised:
        return False
    allowed = distance(_readings(Single(adapter), seen=1), expected).median() / _MARGIN
    leak = distance(_readings(new_path(), unseen=1), found)
    isolated = leak.median() < allowed if adapter.mixes_rounding else leak.max() == 0
    return bool(isolated and error.median() < allowed)


def _readings(path: Path, seen: int = 0, unseen: int = 0) -> Logits:
    """Returns the trial's logits on a path.

    `seen` changes one token of each prompt that is read, and `unseen` every token of the other prompts.
    """
    forest, size = path.forest, path.adapter.cfg.d_vocab
    lines = [forest.insert(prompt) for prompt in _PROMPTS]
    read = {node for line in lines[1::2] for node in line}
    changed = {line[-2] for line in lines[1::2]}
    for node, token in enumerate(forest.token):
        forest.token[node] = (token + 101 * (seen * (node in changed) + unseen * (node not in read))) % size
    tips = [line[-1] for line in lines]
    found = [logits for _, logits in logits_at(path, tips, tips[1::2])]
    branches = [
        forest.grow(tip, (token + 101 * unseen * (number == 0)) % size)
        for tip in tips[1::2]
        for number, token in enumerate(_BRANCHES)
    ]
    found += [logits for _, logits in logits_at(path, branches, branches[1::2])]
    return torch.cat(found).float().cpu()
