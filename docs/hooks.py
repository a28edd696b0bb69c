"""MkDocs hooks that let one link work both in the repository and on the site.

The site holds only docs/. The changelog is added to it as a page, and a link to any other file of the
repository becomes plain text. A link to a file that does not exist is left for `--strict` to report.
"""

import re
from pathlib import Path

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
