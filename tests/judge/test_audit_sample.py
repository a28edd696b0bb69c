import pandas as pd

from experiments.runs.audit import write_sample
from tests.toys import row
from wack_lens import Labels, Protocol
from wack_lens.labels.grader import Grader


def test_an_audit_samples_the_replies_that_never_answered(tmp_path):
    """The judge alone calls each of these wrong. They are unsure only because the reply was not finished."""
    rows = [
        row(0, "unsure", knowledge=("so", "so"), generation="First, take Lyon", answered=False),
        row(1, "unsure", knowledge=("Nice", "First, take Metz"), unanswered=(1,), generation=None),
    ]
    write_sample(tmp_path, Labels(rows), Grader(Protocol()), tmp_path / "audit.csv", 5, 0)
    assert set(pd.read_csv(tmp_path / "audit.csv")["answer"]) == {"First, take Lyon", "First, take Metz"}
