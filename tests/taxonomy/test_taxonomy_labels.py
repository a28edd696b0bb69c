import re

import pytest

from taxonomy import Taxonomy, TaxonomyError, convert

C, U, F = "contradiction", "unsupported_addition", "fabricated_reference"
TABLES = {
    "code": {"structural": (F, "identifier"), "behavioral": (C, "value"), "semantic": (U, "behavior")},
    "ragtruth": {
        "Evident Conflict": (C, None),
        "Subtle Conflict": (C, None),
        "Evident Baseless Info": (U, "claim"),
        "Subtle Baseless Info": (U, "elaboration"),
    },
    "fava": {
        "Entity": (C, "entity"),
        "Relation": (C, "relational"),
        "Contradictory": (C, None),
        "Invented": (F, "entity"),
        "Subjective": (U, "subjective"),
        "Unverifiable": (U, "claim"),
    },
    "prose_generator": {
        "FACTUAL": (C, "entity"),
        "TEMPORAL": (C, "temporal"),
        "NUMERICAL": (C, "numerical"),
        "RELATIONAL": (C, "relational"),
        "CONTEXTUAL": (U, "claim"),
        "OMISSION": ("omission", None),
        "FABRICATED_ENTITY": (F, "entity"),
        "SUBJECTIVE": (U, "subjective"),
        "UNVERIFIABLE": (U, "claim"),
    },
    "markdown": {
        "contradicted_number": (C, "numerical"),
        "contradicted_date": (C, "temporal"),
        "contradicted_entity": (C, "entity"),
        "contradicted_table_cell": (C, "value"),
        "extra_claim": (U, "claim"),
        "fabricated_section_ref": (F, "section"),
        "fabricated_citation": (F, "entity"),
        "fabricated_equation_ref": (F, "section"),
        "NUMERICAL": (C, "numerical"),
        "TEMPORAL": (C, "temporal"),
        "ENTITY": (C, "entity"),
        "RELATIONAL": (C, "relational"),
        "FABRICATED": (F, "entity"),
        "CLAIM": (U, "claim"),
    },
    "code_agent": {
        "wrong_implementation": (C, "value"),
        "unrequested_change": (U, "behavior"),
        "fabricated_api": (F, "identifier"),
        "omission": ("omission", None),
    },
    "paper": {
        "NUMERICAL": (C, "numerical"),
        "ENTITY": (C, "entity"),
        "RELATIONAL": (C, "relational"),
        "METHODOLOGICAL": (C, "value"),
        "CITATIONAL": (C, "entity"),
    },
}
CLINIC = """
[subcategories.contradiction]
dosage = "gives another dose"

[sources.clinic]
modality = "markdown"
labels = { wrong_dose = "contradiction/dosage", gap = "omission" }

[sources.code.labels]
typo = "fabricated_reference/attribute"
"""


@pytest.mark.parametrize(("source", "label"), [(s, label) for s in TABLES for label in TABLES[s]])
def test_every_row_of_every_table_converts(source, label, jsonl, row):
    [sample] = convert(source, jsonl([row(("1902", label))])).samples
    if TABLES[source][label][0] == "omission":
        assert (sample.omission, sample.labels, sample.category) == (True, [], None)
    else:
        [span] = sample.labels
        assert (span.category, span.subcategory) == TABLES[source][label]
        assert (span.label, sample.answer[span.start : span.end], sample.omission) == (label, "1902", False)


def test_the_tables_hold_nothing_else():
    taxonomy = Taxonomy()
    assert {source: taxonomy.table(source) for source in taxonomy.sources if source != "wack"} == TABLES


def test_valid_pairs_each_have_their_own_description():
    names = {
        C: "numerical temporal entity relational value",
        U: "claim elaboration subjective behavior",
        F: "entity section identifier attribute",
    }
    taxonomy = Taxonomy()
    assert list(taxonomy.pairs) == [(c, name) for c in names for name in (None, *names[c].split())]
    assert len({taxonomy.describe(*pair) for pair in taxonomy.pairs}) == 16
    with pytest.raises(TaxonomyError, match="'section' is not a subcategory of contradiction"):
        taxonomy.describe(C, "section")


@pytest.mark.parametrize("saved", [CLINIC, "\ufeff" + CLINIC.replace("\n", "\r\n")])
def test_toml_adds_to_its_own_taxonomy_only(saved, tmp_path, jsonl, row):
    (tmp_path / "clinic.toml").write_bytes(saved.encode())
    taxonomy = Taxonomy.from_toml(tmp_path / "clinic.toml")
    rows = jsonl([row(("forty", "wrong_dose"), ("mill", "gap"))])
    [sample] = convert("clinic", rows, taxonomy=taxonomy).samples
    assert (sample.subcategory, sample.context_modality, sample.omission) == ("dosage", "markdown", True)
    assert taxonomy.table("code") == TABLES["code"] | {"typo": (F, "attribute")}
    assert taxonomy.modality("code") == "code"
    assert "clinic" not in Taxonomy().sources
    assert (C, "dosage") not in Taxonomy().pairs


def test_python_adds_and_redefines():
    taxonomy = Taxonomy(
        subcategories={U: {"advice": "recommends", "claim": "asserts"}},
        sources={"mine": {"labels": {"tip": f"{U}/advice"}}},
    )
    assert taxonomy.map_label("mine", "tip") == (U, "advice")
    assert taxonomy.describe(U, "claim") == "asserts"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format_version = 9", "upgrade it"),
        ("[subcategories.omission]\nx = 'y'", "'omission' is not a span category"),
        ("[sources.a.labels]\nx = 'contradiction/dose'", "label 'x' of a: 'dose' is not a subcategory"),
        ("[sources.a.labels]\nx = 'supported'", "'supported' is not a span category"),
        ("[source.a.labels]\nx = 'contradiction'", "the key 'source' is unknown"),
        ("[sources.a]\nmodality = 'video'\nlabels = {}", "sources.a.modality is 'video'"),
        ("[sources", "as UTF-8 TOML"),
        pytest.param("a = " + "[" * 5000, "as UTF-8 TOML", id="nested"),
        pytest.param("#" * (2**20 + 1), "larger than", id="large"),
    ],
)
def test_a_bad_toml_file_is_named_with_its_cause(text, cause, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(TaxonomyError, match=f"bad.toml: .*{re.escape(cause)}"):
        Taxonomy.from_toml(tmp_path / "bad.toml")
