"""Hooks for MkDocs. They bring into the site the files that the manual links to outside its own folder."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
OUTSIDE = ["CHANGELOG.md", "examples/*.py", "reports/gallery/*.md", "reports/gallery/*.png", "reports/gallery/*.html"]


def on_files(files, config):
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for pattern in OUTSIDE:
        for path in ROOT.glob(pattern):
            name = path.relative_to(ROOT).as_posix()
            files.append(File.generated(config, name, abs_src_path=str(path), inclusion=InclusionLevel.INCLUDED))
    return files


def on_page_markdown(markdown, page, config, files):
    """In the site, the manual's pages stand beside the repository's top-level ones."""
    if page.file.src_uri in ("index.md", "CHANGELOG.md"):
        return markdown.replace("](docs/", "](")
    markdown = markdown.replace("](../README.md", "](../index.md")
    is_top_level = "/" not in page.file.src_uri
    return re.sub(r"\]\(\.\./", "](", markdown) if is_top_level else markdown
