"""After any sequence of commands and changes, a run equals a fresh one and keeps what a person typed."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from experiments import Compute, Run
from experiments.runs import audit
from tests.runs.checks import assert_same_run
from tests.toys import COLOURS
from wack_lens import Labels, Protocol, Setting, WackError
from wack_lens.run_files import read_manifest, read_marks

OWN = [Setting("own", "{good_shots}question: " + lead + " {question}\nanswer:") for lead in ("No!", "Well,")]
CHANGES = {
    "limit": [150, 190, 230],
    "settings": [["typos"], ["suggestion"], ["suggestion", "typos"], OWN[:1], ["typos", OWN[1]]],
    "knowledge": ["strict", "greedy"],
    "draws": [0, 2],
    "layers": [[0], [1]],
    "positions": [["question_end"], ["answer_first"]],
    "classifier": ["means", "logistic"],
}
FAILING = [{"positions": "subject"}, {"hooks": "nothing"}, {"seed": 5}, {"layers": 99}]
SOME = st.integers(0, 10_000)


class AnyUse(RuleBasedStateMachine):
    model = source = compute = None

    def __init__(self):
        super().__init__()
        self.scratch = TemporaryDirectory()
        self.folder, self.file = Path(self.scratch.name, "run"), Path(self.scratch.name, "questions.jsonl")
        self.count, self.lines = 200, [json.loads(line) for line in self.source.read_text().splitlines()]
        self.marks, self.edits, self.sheets = {}, {}, []
        self.options = {"model": self.model, "questions": self.file, "hooks": "resid_post", "reader": "none"}
        self.options |= {"protocol": Protocol(min_rows_per_class=10, n_seeds=1, full_metrics=False)}
        self.options |= {name: values[0] for name, values in CHANGES.items()}
        self.write_questions()
        with Run(self.folder, compute=self.compute, **self.options) as run:
            run.label()

    def open(self, **options):
        return Run(self.folder, compute=self.compute, **options)

    def write_questions(self):
        self.file.write_text("\n".join(map(json.dumps, self.lines[: self.count])))

    @rule(change=st.sampled_from([(name, value) for name, values in CHANGES.items() for value in values]))
    def probe_with_another_option(self, change):
        with self.open(**dict([change])) as run:
            run.probe()
        self.options.update([change])

    @rule(name=st.sampled_from(["limit", "settings", "knowledge"]), which=SOME)
    def label_with_another_option(self, name, which):
        self.options[name] = CHANGES[name][which % len(CHANGES[name])]
        with self.open(**{name: self.options[name]}) as run:
            run.label()

    @rule(options=st.sampled_from(FAILING))
    def fail(self, options):
        before = read_manifest(self.folder)["options"]
        with pytest.raises(WackError), self.open(**options) as run:
            run.probe()
            run.store(run.labels.settings[0])
        assert read_manifest(self.folder)["options"] == before

    @rule(gained=st.sampled_from([0, 15]), which=SOME, gold=st.sampled_from(COLOURS))
    def change_the_questions(self, gained, which, gold):
        self.lines[which % self.count]["answer"] = gold
        self.count += gained
        self.write_questions()
        with self.open(questions=self.file) as run:
            run.label()

    @rule(marks=st.lists(st.sampled_from(["yes", "no", ""]), min_size=3, max_size=3), which=SOME)
    def mark_a_new_sheet_and_read_an_old_one(self, marks, which):
        self.sheets.append(path := Path(self.scratch.name, f"sheet{len(self.sheets)}.csv"))
        with self.open() as run:
            audit.write_sample(self.folder, run.labels, run.grader(), path, 1, run.seed)
            ids = {row.question: row.id for row in run.labels}
        sheet = pd.read_csv(path)
        sheet["is_right"] = (2 * marks)[: len(sheet)]
        sheet.to_csv(path, index=False)
        for row in sheet[sheet["is_right"] != ""].itertuples():
            self.marks[ids[row.question], row.answer] = row.is_right == "yes"
        audit.take_marks(self.folder, path)
        audit.take_marks(self.folder, self.sheets[which % len(self.sheets)])

    @rule(which=SOME, label=st.sampled_from(["correct", "hk_plus", "hk_minus", "mixed", "unsure"]))
    def edit_a_label(self, which, label):
        with self.open() as run:
            rows = list(run.labels)
        row = rows[which % len(rows)]
        if label not in (row.label, row.judged):
            rows[which % len(rows)] = replace(row, label=label)
            Labels(rows).save(self.folder / "labels.jsonl")
            self.edits[row.id, row.setting, row.prompt] = label

    @rule(
        name=st.sampled_from(["results.csv", "typos.h5", "draws.jsonl", "stamps.json", "answer-cache.jsonl"])
    )
    def delete_a_derived_file(self, name):
        (self.folder / name).unlink(missing_ok=True)

    @invariant()
    def every_mark_is_there(self):
        assert read_marks(self.folder) == self.marks

    def teardown(self):
        fresh = self.folder.with_name("fresh")
        with self.scratch:
            with self.open() as run:
                run.probe()
                labels = {(row.id, row.setting, row.prompt): row.label for row in run.labels}
            assert all(labels.get(key, label) == label for key, label in self.edits.items())
            if (self.folder / "audit.json").exists():
                fresh.mkdir()
                shutil.copy(self.folder / "audit.json", fresh)
            with Run(fresh, compute=self.compute, **self.options) as run:
                run.probe()
            assert_same_run(self.folder, fresh)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_run_equals_a_fresh_one_after_any_sequence(toy_folder, toy_questions, pytestconfig):
    chosen = settings(
        max_examples=pytestconfig.getoption("--sequences"),
        stateful_step_count=10,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with closing(Compute(device="cpu")) as compute:
        AnyUse.model, AnyUse.source, AnyUse.compute = toy_folder, toy_questions, compute
        run_state_machine_as_test(AnyUse, settings=chosen)
