"""The README and docs/, as headings, links and fenced blocks."""

import re
import shlex
from itertools import pairwise
from string import Template
from typing import NamedTuple

from markdown_it import MarkdownIt

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Block(NamedTuple):
    place: str
    language: str
    text: str
    comment: str  # the HTML comment just before it


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks():
    for page in PAGES:
        found = tokens(page)
        for before, token in pairwise(found):
            if token.type in ("fence", "code_block"):
                comment = before.content.strip() if before.type == "html_block" else ""
                yield Block(f"{page.name}:{token.map[0] + 1}", token.info, token.content, comment)


def commands(script):
    """Each command's words, with the script's own variables filled in."""
    variables = {}
    for line in script.replace("\\\n", " ").splitlines():
        for command in Template(line).safe_substitute(variables).split(" && "):
            words = shlex.split(command, comments=True)
            while words and (assignment := re.fullmatch(r"(\w+)=(.*)", words[0])):
                variables[assignment[1]] = assignment[2]
                del words[0]
            if words:
                yield words


def links(page):
    for token in tokens(page):
        for child in token.children or ():
            if target := child.attrs.get("href") or child.attrs.get("src"):
                yield target


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = (found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
