"""What MkDocs needs beyond its plug-ins to build the manual.

The two hooks let one link work both in the repository and on the site. The site holds only docs/. The
changelog is added to it as a page, and a link to any other file of the repository becomes plain text. A link
to a file that does not exist is left for `--strict` to report.
"""

import re
from itertools import groupby
from pathlib import Path

import griffe
from mkdocs.structure.files import File

DOCS = Path(__file__).resolve().parent
CHANGELOG = DOCS.parent / "CHANGELOG.md"


def on_files(files, config):
    text = CHANGELOG.read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=text))
    return files


def on_page_markdown(markdown, page, **_):
    def for_the_site(link):
        text, path, anchor = link.groups("")
        target = (DOCS / page.file.src_uri).parent.joinpath(path).resolve()
        if target == CHANGELOG:
            return f"[{text}]({path.replace('../CHANGELOG.md', 'changelog.md')}{anchor})"
        return text if target.exists() and not target.is_relative_to(DOCS) else link[0]

    return re.sub(r"\[([^\]]+)\]\((\.\./[^)#]+)(#[^)]*)?\)", for_the_site, markdown)


class SharedDescriptions(griffe.Extension):
    """Shows parameters that share a description, such as `hooks, layers`, as one entry.

    Otherwise each would repeat the description, under the type and the default of the first.
    """

    def on_object(self, *, obj, **_):
        for section in obj.docstring.parsed if obj.docstring else ():
            if section.kind is griffe.DocstringSectionKind.parameters:
                groups = [list(group) for _, group in groupby(section.value, lambda entry: entry.description)]
                section.value = [group[0] if len(group) == 1 else self._joined(group) for group in groups]

    @staticmethod
    def _joined(entries):
        names = ", ".join(entry.name for entry in entries)
        return griffe.DocstringParameter(names, description=entries[0].description)
