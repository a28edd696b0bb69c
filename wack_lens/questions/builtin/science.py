"""Facts about chemical elements, from periodictable."""

from collections.abc import Iterator

import periodictable

from wack_lens.questions.builtin.fact import Fact

_SPELLINGS = {"Al": ("aluminum", "aluminium"), "Cs": ("cesium", "caesium"), "S": ("sulfur", "sulphur")}


def facts() -> Iterator[Fact]:
    elements = [element for element in periodictable.elements if element.number > 0]
    for element in elements:
        yield Fact("element_symbol", _SPELLINGS.get(element.symbol, element.name), {"symbol": element.symbol})
    for element in elements[:54]:
        yield Fact("atomic_number", str(element.number), {"element": element.name.title()})
