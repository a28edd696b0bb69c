import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from probes.acting.calibration import fit_detectors
from probes.acting.detector import probabilities
from scipy.special import softmax

from probes import Detector, rows_to_probe
from probes.acting.sides import side_of
from tests.studies.planted import plant_store
from tests.toys import row
from wack_lens import Labels, Store, WackError, load_model

CLASSES = ("correct", "hk_plus", "hk_minus")


def planted(tmp_path, signal):
    """Real shares of 60, 10 and 30 in a hundred."""
    rows = [row(n, CLASSES[(n % 10 > 5) + (n % 10 > 6)]) for n in range(6000)]
    with plant_store(tmp_path / "typos.h5", rows, signal) as store:
        probes = fit_detectors(
            Labels(rows),
            {"typos": rows_to_probe(Labels(rows), "typos")},
            {"typos": store},
            store.hook_names,
            0,
        )
        probe = probes["typos/post"]
        return rows, probes, probabilities(probe, store[probe.hook_name, "post"]).numpy()


def test_probabilities_are_those_of_the_real_shares_at_the_planted_layer(tmp_path):
    def signal(own, position, layer):
        return {CLASSES.index(own.label): 1.5, 9: 40} if (position, layer) == ("post", 1) else {9: 40}

    _, probes, found = planted(tmp_path, signal)
    assert probes["*/post"].hook_name == probes["typos/post"].hook_name == "blocks.1.hook_resid_post"
    with Store.open(tmp_path / "typos.h5") as store:
        states = store["resid_post", 1, "post"].numpy()
    bayes = softmax(1.5 * states[:, :3] + np.log([0.6, 0.1, 0.3]), axis=1)
    assert np.abs(found - bayes).mean() < 0.04
    np.testing.assert_allclose(found.mean(0), [0.6, 0.1, 0.3], atol=0.03)


def test_a_signal_in_the_test_rows_alone_is_never_learnt(tmp_path):
    def signal(own, position, layer):
        return {CLASSES.index(own.label): 5} if side_of(own.id, 0) == "test" else {}

    _, _, found = planted(tmp_path, signal)
    assert np.abs(found - [0.6, 0.1, 0.3]).mean() < 0.04


@pytest.fixture(scope="module")
def stored(toy_run):
    folder = toy_run[0]
    with Store.open(next(folder.glob("*.h5"))) as store:
        under = Labels.load(folder / "labels.jsonl").under(store.path.stem)
        yield folder, store, [under[id] for id in store.rows["id"][:10:2]]


def test_predictions_are_the_probe_on_the_stored_states(stored, toy):
    folder, store, rows = stored
    detector, prompts = Detector.load(folder, toy), [own.prompt for own in rows]
    for position, answers in [
        ("pre", None),
        ("post", [own.tokens for own in rows]),
        ("post", [own.generation for own in rows]),
    ]:
        probe = detector.probes[position]
        expected = probabilities(probe, store[probe.hook_name, position][:5])
        found = detector.predict_many(prompts, answers)
        assert tuple(found.columns) == CLASSES
        torch.testing.assert_close(torch.tensor(found.to_numpy()).float(), expected, atol=2e-3, rtol=0)


def test_a_new_process_gives_the_same_probabilities(stored, toy):
    code = "import json, sys, probes\n"
    code += "print(json.dumps(probes.Detector.load(sys.argv[1]).predict('Why?', 'red')))"
    done = subprocess.run(
        [sys.executable, "-c", code, stored[0]],
        capture_output=True,
        check=True,
        cwd=Path(__file__).parents[2],
    )
    assert json.loads(done.stdout) == pytest.approx(
        Detector.load(stored[0], toy).predict("Why?", "red"), abs=1e-5
    )


def test_other_models_and_other_processing_are_refused_by_name(stored, tiny, toy_folder, tmp_path):
    with pytest.raises(WackError, match=r"made for .*toy, and .*llama\d* has other weights"):
        Detector.load(stored[0], tiny("llama")[0])
    processed = load_model(toy_folder, device="cpu")
    processed.enable_compatibility_mode(disable_warnings=True)
    with pytest.raises(WackError, match="has processed weights in place of unprocessed"):
        Detector.load(stored[0], processed)
    with pytest.raises(WackError, match="no detector for nope"):
        Detector.load(stored[0], setting="nope")
    with pytest.raises(WackError, match="probe-sweep"):
        Detector.load(tmp_path)
