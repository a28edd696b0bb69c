import gc
import os
import shutil
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from threadpoolctl import threadpool_limits

import wack_lens

# One thread for each test process and its children, set before torch is imported. Otherwise every process
# takes every core, and `pytest -n 2` runs more than twice as long.
if "OMP_NUM_THREADS" not in os.environ:
    os.environ.update(OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1")  # Rayon runs the tokenizers
    threadpool_limits(1)  # a plugin of pytest may have loaded NumPy's BLAS already

gc.set_threshold(50_000)  # see `imports_are_not_garbage`
_frozen_modules = 0

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=6, help="How many seeded kills tests/failures tries.")
    parser.addoption("--sequences", type=int, default=6, help="How many seeded sequences change a run.")
    parser.addoption(
        "--sweeps", type=int, default=6, help="How many seeded sweeps test each kind of verdict."
    )


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no test process is left working alone at the end."""
    slow = ("workers", "tutorial", "kills", "study", "growth", "stand_in", "released", "promises", "compare")
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in slow)


@pytest.fixture(autouse=True)
def imports_are_not_garbage():
    """Hides newly imported libraries from the garbage collector, which otherwise takes a fifth of the time.

    torch and transformers leave a million objects behind, and every release of a model scans them all.
    """
    global _frozen_modules
    if len(sys.modules) > _frozen_modules + 50:
        _frozen_modules = len(sys.modules)
        gc.collect()
        gc.freeze()


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a path that `make(path)` has written, in whichever of the test processes asked first."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def made(name, make):
        with FileLock(common / f"{name}.lock"):
            if not (common / f"{name}.done").exists():
                make(common / name)
                (common / f"{name}.done").touch()
        return common / name

    return made


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets that sits beside a developer's checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def gpt2():
    """Real gpt2-small: a bridge on TransformerLens 4, a HookedTransformer on 3."""
    if version("transformer-lens").startswith("3."):
        from transformer_lens import HookedTransformer

        return HookedTransformer.from_pretrained_no_processing("gpt2", device="cpu")
    return wack_lens.load_model("gpt2", device="cpu")


@pytest.fixture(scope="session")
def plain_gpt2():
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained("gpt2").eval()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives an architecture's tiny random model, hooked and plain."""
    from tests import toys

    @cache
    def build(architecture):
        folder = tmp_path_factory.mktemp(architecture)
        plain = toys.save_random(architecture, folder)
        return wack_lens.load_model(folder, device="cpu"), plain

    return build


@pytest.fixture(scope="session")
def toy_folder(made_once):
    from tests import toys

    return made_once("toy", toys.save_colour_model)


@pytest.fixture(scope="session")
def toy(toy_folder):
    """Answers any question with one of three colours, so it earns every label in seconds."""
    return wack_lens.load_model(toy_folder, device="cpu")


@pytest.fixture(scope="session")
def toy_questions(made_once):
    from tests import toys

    return made_once("colours.jsonl", lambda path: toys.save_colour_questions(path, 600))


@pytest.fixture(scope="session")
def wack():
    """Runs the command line in this process."""
    from click.testing import CliRunner

    import cli

    return lambda *words: CliRunner().invoke(cli.main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="session")
def shared_sweep(wack, toy_folder, toy_questions, made_once, tmp_path_factory):
    """Makes a probe-sweep of the toy once, and gives its folder with what it printed."""

    def folder_and_output(name, *flags):
        def sweep(made):
            sources = "--model", toy_folder, "--questions", toy_questions
            result = wack("probe-sweep", *sources, *flags, "--out", made / "toy")
            assert result.exit_code == 0, result.output
            (made / "printed").write_text(result.output, encoding="utf-8")

        # Opening a run locks it, so each test process gets a copy.
        made, own = made_once(name, sweep), tmp_path_factory.mktemp("runs")
        printed = (made / "printed").read_text(encoding="utf-8").replace(str(made), str(own))
        return shutil.copytree(made / "toy", own / "toy"), printed

    return folder_and_output


@pytest.fixture(scope="session")
def toy_run(shared_sweep):
    """A finished probe-sweep with the default options, and what it printed. Copy it before changing it."""
    return shared_sweep("toy-run")


@pytest.fixture(scope="session")
def small_run(shared_sweep):
    """The same with one setting and no reader, for the tests that probe or draw it again."""
    return shared_sweep("small-run", "--setting", "typos", "--reader", "none")


@pytest.fixture
def small_copy(small_run, tmp_path):
    return Path(shutil.copytree(small_run[0], tmp_path / "small"))


@pytest.fixture
def work(monkeypatch):
    """The prompts that labelling generated from, and the (tokens, hook point) pairs that stores collected."""
    from wack_lens.labels import answer_cache
    from wack_lens.store import collection

    done = {"generated": [], "collected": []}

    def noting(module, name, kind, entries):
        real = getattr(module, name)

        def noted(engine, job, **options):
            done[kind] += entries(job, options)
            return real(engine, job, **options)

        monkeypatch.setattr(module, name, noted)

    noting(answer_cache, "answer_rows", "generated", lambda rows, _: [(row.prompt, 0) for row in rows])
    noting(answer_cache, "sample_rows", "generated", lambda rows, _: [(row.prompt, 5) for row in rows])
    noting(
        collection,
        "_compute",
        "collected",
        lambda batch, options: [(tuple(i.tokens), name) for i in batch for name in options["names"]],
    )
    return done


@pytest.fixture(scope="module")
def page():
    """A page in a real browser that can reach nothing."""
    sync_api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on the PATH")
    quiet = [f"--disable-{part}" for part in ("background-networking", "component-update", "sync", "quic")]
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*quiet, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        yield browser.new_page(offline=True)
        browser.close()
