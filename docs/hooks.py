"""MkDocs hooks, so that the same pages serve in the repository and as a site."""

import re
from pathlib import Path
from typing import Any


def on_config(config: Any) -> None:
    """Each section of the index is one of the navigation, with the pages that it lists."""
    config.nav = ["index.md"]
    for section in Path(config.docs_dir, "index.md").read_text().split("\n## ")[1:]:
        pages = re.findall(r"^- \[(.*?)\]\((.*?)\)", section, re.MULTILINE)
        config.nav.append({section.splitlines()[0]: [{title: path} for title, path in pages]})


def on_page_markdown(markdown: str, page: Any, config: Any, **_: Any) -> str:
    """The site has only docs/, so a link to another file of the repository becomes that file's path."""
    docs = Path(config.docs_dir).resolve()

    def shown(link: re.Match[str]) -> str:
        target = Path(page.file.abs_src_path).parent.joinpath(link[2]).resolve()
        if target.is_relative_to(docs) or not target.exists():
            return link[0]
        return f"{link[1]} (`{target.relative_to(docs.parent)}` in the repository)"

    return re.sub(r"\[([^][]*)\]\((\.\./[^)#]*)[^)]*\)", shown, markdown)
