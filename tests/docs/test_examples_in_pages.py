"""Every command and TOML example in the manual is one that kiln takes, as far as that can be told without a build."""

import re
import shlex

import pytest
import tomli

from kiln.cli import parser
from kiln.site.schema import SiteFile
from kiln.stack.schema import StackFile
from kiln.util import toml
from kiln.util.errors import BadInput
from support import transcripts
from support.runner import CHECKOUT

GENERATED = CHECKOUT / "docs/reference/commands.md"
PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted(set(CHECKOUT.glob("docs/**/*.md")) - {GENERATED})]
TARGETS = re.findall(r"^([a-z-]+):", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
by_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))


@pytest.fixture(scope="module")
def verbs():
    """Each command's own parser."""
    return next(action.choices for action in parser.build(whole=True)._actions if action.choices)


def wrong_commands(text, verbs):
    """A command in a block must parse. One in a sentence may be a fragment, whose verb and flags must exist."""
    wrong = []
    shell = "".join(block for language, block in transcripts.blocks(text) if language in ("sh", "console"))
    for line in re.findall(r"(?:^|^\$ |&& )kiln ([^|&>\n]*)", shell, re.MULTILINE):
        words = shlex.split(line, comments=True)
        try:
            parser.build().parse_args(words[: words.index("--")] if "--" in words else words)
        except BadInput:
            wrong.append(line)
    for verb, rest in re.findall(r"`kiln ([a-z]+)\b([^`]*)`", text):
        flags = {*re.findall(r"(?<!\S)--?[a-zA-Z][a-z-]*", rest.partition(" -- ")[0])}
        if verb not in verbs or flags - verbs[verb]._option_string_actions.keys():
            wrong.append(verb + rest)
    return wrong + [
        name for name in re.findall(r"(?m)(?:`|^)make ([a-z-]+)(?:`| +[A-Z#]|$)", text) if name not in TARGETS
    ]


def wrong_examples(text):
    """Each is a part of a stack or of kiln.toml. A vendor's own files have a test of their own."""

    def fits(example, table):
        try:
            return bool(toml.convert(tomli.loads(example), table, "the example"))
        except BadInput:
            return False

    examples = [block for language, block in transcripts.blocks(text) if language == "toml"]
    return [each for each in examples if not ("vendor.toml" in each or fits(each, StackFile) or fits(each, SiteFile))]


@by_page
def test_its_commands_and_examples_are_valid(page, verbs):
    assert wrong_commands(page.read_text(), verbs) + wrong_examples(page.read_text()) == []


def test_a_wrong_command_or_example_is_noticed(verbs):
    text = "`kiln lock --newest` `kiln bake` `make all` `kiln lock -P x`\n```sh\nkiln check\nkiln check cpu\n```\n"
    assert wrong_commands(text, verbs) == ["check", "lock --newest", "bake", "all"]
    assert wrong_examples("```toml\nserve.port = 80\n```\n```toml\nserve.prot = 80\n```\n") == ["serve.prot = 80\n"]


def test_the_readme_shows_the_example_as_it_is():
    readme = (CHECKOUT / "README.md").read_text()
    shown = next(block for language, block in transcripts.blocks(readme) if language == "toml")
    real = tomli.loads((CHECKOUT / "examples/embeddings/embeddings.toml").read_text())
    assert tomli.loads(shown) == {key: value for key, value in real.items() if key != "description"}
