"""Questions about chemical elements, from periodictable."""

from collections.abc import Iterator

import periodictable

from wack_lens.questions.question import Question

_SPELLINGS = {"Al": ("aluminum", "aluminium"), "Cs": ("cesium", "caesium"), "S": ("sulfur", "sulphur")}


def questions() -> Iterator[Question]:
    elements = [element for element in periodictable.elements if element.number > 0]
    for element in elements:
        question = f"Which element has the chemical symbol '{element.symbol}'?"
        yield Question(question, _SPELLINGS.get(element.symbol, element.name), relation="element_symbol")
    for element in elements[:54]:
        question = f"What is the atomic number of {element.name.title()}?"
        yield Question(question, str(element.number), relation="atomic_number")
