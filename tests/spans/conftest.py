import pytest

from tests.spans.planted import save_entailment_model


@pytest.fixture(scope="session")
def tiny_entailment(tmp_path_factory):
    return lambda *how, **named: save_entailment_model(tmp_path_factory.mktemp("entailment"), *how, **named)
