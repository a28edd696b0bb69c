import gzip
import json

import datasets
import pandas as pd
import pytest

from experiments import Run
from wack_lens import Protocol, label, load_questions

# The paper's table: correct and HK+ under bad shots, HK+ under Alice-Bob, HK-. None: not among our files.
PAPER = {
    ("Meta-Llama-3.1-8B", "triviaqa"): (None, 1675, 978, 7356),
    ("gemma-2-9b", "triviaqa"): (None, 2563, 679, 6991),
    ("Mistral-7B-v0.3", "triviaqa"): (None, 2841, 988, 7650),
    ("Meta-Llama-3.1-8B", "nq"): (5934, 1104, 979, None),
    ("gemma-2-9b", "nq"): (6045, 1859, 710, None),
    ("Mistral-7B-v0.3", "nq"): (5562, 1546, 876, None),
}


def test_the_authors_files_give_the_papers_counts_and_the_methods_overlap(wack, shared_data, tmp_path):
    folders = wack("import-released", shared_data / "wack_released", "--out", tmp_path).stdout.split()
    for name in ("counts", "overlap"):
        assert (
            wack("experiment", name, *(f"--run={folder}" for folder in folders), "--out", tmp_path).exit_code
            == 0
        )
    counts = pd.read_csv(tmp_path / "experiments/counts.csv").set_index(
        ["model", "dataset", "setting", "metric"]
    )["value"]
    cells = [
        ("bad_shots", "correct"),
        ("bad_shots", "hk_plus"),
        ("alice_bob", "hk_plus"),
        ("bad_shots", "hk_minus"),
    ]
    for run, expected in PAPER.items():
        assert (
            tuple(None if pd.isna(counts[*run, *cell]) else counts[*run, *cell] for cell in cells) == expected
        )
    table = pd.read_csv(tmp_path / "experiments/overlap.csv")
    assert set(table["dataset"]) == {"nq"}
    ranges = table.groupby(["set", "metric"])["value"].agg(["min", "max"]).round(2).apply(tuple, axis=1)
    assert ranges["known", "jaccard"] == (0.63, 0.65)
    assert ranges["hk_plus under bad_shots", "jaccard"] == (0.29, 0.36)
    assert ranges["hk_plus under alice_bob", "jaccard"] == (0.13, 0.16)
    assert ranges["hk_plus under bad_shots", "agreement"] == (0.82, 0.83)
    assert ranges["hk_plus under alice_bob", "agreement"] == (0.87, 0.89)


@pytest.mark.filterwarnings("ignore:Left out")
def test_imported_labels_go_straight_to_probing(wack, toy, toy_folder, toy_questions, tmp_path):
    labelled = label(
        toy, load_questions(toy_questions), "bad_shots", protocol=Protocol.paper(), neutral=False
    )
    kinds = {"NonHallucinate": ["correct"], "Hallucinate": ["hk_plus"], "General": ["hk_minus", "mixed"]}
    for kind, names in kinds.items():
        rows = [
            [f"question: {r.question}\nanswer:", r.answers[0], "", [], [], r.prompt, r.hits, -1]
            for r in labelled
            if r.label in names
        ]
        (tmp_path / f"{kind}Trivia_qa_no_contextWithThreshold1.0_owner_big-7B.json").write_text(
            json.dumps(rows)
        )
    folder = wack("import-released", tmp_path, "--out", tmp_path / "runs").stdout.strip()
    result = wack("probe-sweep", "--out", folder, "--model", toy_folder, "--reader", "none")
    assert result.exit_code == 0, result.output
    with Run(folder) as run:
        assert {r.id: (r.label, r.generation) for r in run.labels} == {
            r.id: (r.label, r.generation) for r in labelled
        }
        assert set(run.results.table["task"]) == {"three_way", "hk_plus_vs_correct", "hk_plus_vs_hk_minus"}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (
            gzip.compress(b'\xef\xbb\xbf[["Why?", "so", "", [], [], "Why?", 6, -1]]'),
            "big/triviaqa",
        ),
        (gzip.compress(b'[["Why?", "so", "", [], [], "How?", 6, -1]]'), "does not end with it"),
        (gzip.compress(b'[["question: Why?"]]'), "not in the authors' format: the field '[0][1]' is missing"),
        (gzip.compress(b"[]" * 1000)[:10] + b"\xff" * 20, "cannot be read"),
    ],
    ids=["bom", "edited", "short row", "damaged"],
)
def test_a_released_file_is_read_or_its_fault_is_named(wack, tmp_path, content, said):
    (tmp_path / "HallucinateTrivia_qa_no_contextWithThreshold1.0_owner_big.json.gz").write_bytes(content)
    assert said in wack("import-released", tmp_path, "--out", tmp_path / "runs").output


def test_a_run_exports_to_parquet_and_a_dataset(wack, toy_run, tmp_path):
    expected = list(map(json.loads, (toy_run[0] / "labels.jsonl").read_text().splitlines()))
    for name, read in (("a.parquet", datasets.Dataset.from_parquet), ("b", datasets.load_from_disk)):
        assert wack("export", toy_run[0], tmp_path / name).exit_code == 0
        assert read(str(tmp_path / name)).to_list() == expected
