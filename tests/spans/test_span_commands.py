import json

import pandas as pd
import pytest

from probes.spans import states
from taxonomy import write_samples
from tests.spans.planted import make_samples


@pytest.fixture(scope="module")
def trained(wack, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spans")
    write_samples(make_samples(), folder / "prose")
    write_samples(make_samples(24, "code", 1), folder / "code")
    flags = [
        "--model",
        tiny("llama")[0].original_model.name_or_path,
        "--out",
        folder / "run",
        "--data",
        folder / "prose",
    ]
    result = wack("spans", "train", *flags)
    assert result.exit_code == 0, result.output
    return folder, flags


def test_training_again_resumes_and_other_options_are_refused(wack, trained):
    folder, flags = trained
    before = (folder / "run" / "span_detector.safetensors").read_bytes()
    assert wack("spans", "train", *flags).exit_code == 0
    assert "other samples or options" in wack("spans", "train", *flags, "--seed", 1).output
    assert (folder / "run" / "span_detector.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("splits", "said"),
    [(["test"], "Every sample is in"), (["train"], "No sample is in"), (["train", "test"], "in both")],
)
def test_splits_that_cannot_be_scored_are_refused_before_the_model_loads(wack, tmp_path, splits, said):
    samples = [each.model_copy(update={"split": split}) for each in make_samples(4) for split in splits]
    write_samples(samples, tmp_path / "samples")
    flags = ["--data", tmp_path / "samples", "--model", tmp_path / "absent", "--out", tmp_path / "out"]
    assert said in wack("spans", "evaluate", *flags).output


def test_evaluate_agrees_with_detect_and_score(wack, trained):
    folder, flags = trained
    gold, spans = folder / "prose" / "test.jsonl", folder / "spans.jsonl"
    assert (
        wack("spans", "detect", "--detector", folder / "run", "--data", gold, "--output", spans).exit_code
        == 0
    )
    scored = json.loads(wack("spans", "score", "--gold", gold, "--predictions", spans, "--json").output)
    for more in ([], ["--detector", folder / "run"]):
        assert wack("spans", "evaluate", *flags, *more).exit_code == 0
        table = (
            pd.read_csv(folder / "run" / "scores.csv").query("task == 'all'").set_index(["method", "level"])
        )
        for row in scored[:3]:
            assert table.loc[("detector", row["level"]), "f1"] == pytest.approx(row["f1"])
            assert table.loc[("flag everything", "span"), "f1"] == pytest.approx(scored[1]["floor_f1"])
    assert table.loc[("words absent from the context", "span"), "f1"] == 1  # as they were planted
    assert table.loc[("token log-probability", "span"), "gap_low"] > 0
    assert table.loc[("detector, commonest category", "typed"), "f1"] < table.loc[("detector", "typed"), "f1"]


def test_folds_test_each_sample_once_on_unseen_documents(wack, trained, monkeypatch):
    folder, flags = trained
    seen, fit = [], states.fit_probes
    monkeypatch.setattr(
        states, "fit_probes", lambda each, *rest: seen.append({r.source for r in each}) or fit(each, *rest)
    )
    assert wack("spans", "evaluate", *flags, "--data", folder / "code", "--folds", 2).exit_code == 0
    joint = [each for each in seen if len({source[:4] for source in each}) == 2]
    assert (len(seen), len(joint[0] | joint[1]), joint[0] & joint[1]) == (6, 64, set())
    table = pd.read_csv(folder / "run" / "scores.csv").query("task == 'all' and level == 'span'")
    alone = table[table["method"] == "detector of this modality alone"]
    assert alone[["synthetic", "modality", "samples"]].to_numpy().tolist() == [
        [False, "prose", 160],
        [True, "code", 96],
    ]


def test_a_held_out_subcategory_is_not_trained_on(wack, trained, monkeypatch):
    folder, flags = trained
    fits, fit = [], states.fit_probes
    monkeypatch.setattr(states, "fit_probes", lambda *given: fits.append(fit(*given)) or fits[-1])
    assert wack("spans", "evaluate", *flags, "--hold-out", "contradiction/numerical").exit_code == 0
    assert [each.pairs for each in fits] == [[("unsupported_addition", "claim")]]
    table = pd.read_csv(folder / "run" / "held_out.csv")
    assert (table["given"].tolist(), table["chance_f1"][0]) == (["description", "examples"], 0.5)
    assert "No span is a nope" in wack("spans", "evaluate", *flags, "--hold-out", "nope").output


def test_no_command_writes_over_its_input(wack, trained, tmp_path):
    (data,) = write_samples(make_samples(), tmp_path / "in" / "predictions.jsonl")
    (link := tmp_path / "link.jsonl").symlink_to(data)
    saved = trained[0] / "run" / "span_detector.safetensors"
    before, one = (data.read_bytes(), saved.read_bytes()), ["--answer", "Hi", "--context"]
    for words in [
        ["detect", "--data", data, "--output", data],
        ["detect", "--data", data.parent, "--html", link],
        ["detect", "--answer", "Hi", "--context-file", data, "--output", data],
        ["detect", *one, "Hi", "--labels", data, "--html", data],
        ["detect", *one, "Hi", "--detector", saved.parent, "--output", saved],
        ["evaluate", "--data", data.parent, "--out", data.parent],
    ]:
        assert "would be overwritten" in wack("spans", *words).output, words
    assert (data.read_bytes(), saved.read_bytes()) == before


def test_a_detector_without_a_stamp_is_never_replaced(wack, trained, tmp_path):
    (tmp_path / "span_detector.safetensors").write_bytes(b"mine")
    assert "choose another --out" in wack("spans", "train", *trained[1], "--out", tmp_path).output
    assert (tmp_path / "span_detector.safetensors").read_bytes() == b"mine"


def test_both_views_keep_text_as_text(wack, trained, tmp_path, page):
    (tmp_path / "labels.toml").write_text('[labels]\n"<b>" = "odd"\n[examples]\n"<b>" = ["7"]\n')
    (tmp_path / "context.txt").write_bytes(
        b"\xef\xbb\xbfThe table is here.\r\n</pre><script>document.title=1</script>"
    )
    answer = "The table is 42. [red]<script>document.title=1</script> 👩‍💻"
    flags = [
        "--context-file",
        tmp_path / "context.txt",
        "--answer",
        answer,
        "--labels",
        tmp_path / "labels.toml",
    ]
    result = wack("spans", "detect", "--detector", trained[0] / "run", *flags, "--html", tmp_path / "s.html")
    assert "⟦42⟧(contradiction/<b> " in result.output
    page.goto((tmp_path / "s.html").as_uri())
    assert (page.title(), page.text_content(".answer")) == ("Spans · wack-lens", answer)
    assert page.inner_text(".headline") == "Answers with a part that seems wrong: 1 of 1."
    assert page.locator(".answer mark").first.text_content() == "42"
    assert "either --data" in wack("spans", "detect", "--answer", "Hi").output
