import pandas as pd
from matplotlib.figure import Figure

from experiments.extra.mitigation.experiment import draw_gap
from experiments.guard.assessment import BROKEN, REPAIRED, UNEDITED, UNKNOWN_RIGHT
from experiments.guard.reliability import share_estimate


def test_the_gap_has_its_shares_its_floor_and_its_sizes_also_without_correct_rows():
    effects = [
        share_estimate("repair", REPAIRED, 30, 40) | {"prompts": "setting"},
        share_estimate("repair", UNKNOWN_RIGHT, 120, 1200) | {"prompts": "setting"},
        share_estimate(UNEDITED, UNKNOWN_RIGHT, 60, 1200) | {"prompts": "plain"},
        share_estimate("repair", BROKEN, 1, 70) | {"prompts": "plain"},
    ]
    axis = Figure().add_subplot()
    draw_gap(axis, pd.DataFrame(effects))
    assert [bar.get_width() for bar in axis.patches[:2]] == [0.75, 0.1]
    assert axis.lines[-1].get_xdata()[0] == 0.05
    assert axis.get_xlabel() == "of 40 HK+, 1,200 HK-, 0 correct rows"
