"""From a plan to the text of its Dockerfile."""

import json
import re
import shlex
from functools import cache

import jinja2

from kiln.build.plan import Plan
from kiln.util import resources
from kiln.util.errors import BadInput
from kiln.util.files import read_text


def quoted(text: str) -> str:
    """A value for ENV or LABEL that the engine reads back exactly, expanding nothing."""
    return '"' + re.sub(r'["\\$]', r"\\\g<0>", text) + '"'


def words(command: list[str]) -> str:
    """The exec form, in which nothing is expanded or split."""
    return json.dumps(command, ensure_ascii=False)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resources.TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"quoted": quoted, "word": shlex.quote, "words": words}
    return environment


def dockerfile(plan: Plan) -> str:
    own = plan.stack.vendor.folder / "Dockerfile.j2"
    if not own.exists():
        return _templates().get_template("Dockerfile.j2").render(plan=plan)
    try:
        return _templates().from_string(read_text(own)).render(plan=plan)
    except jinja2.TemplateError as error:
        raise BadInput("vendor.template", f"{own}: {error}", "Correct the template.") from error


def os_stage(dockerfile: str) -> str:
    """The instructions of the first stage alone: all that its cache depends on, besides the base."""
    body = re.split(r"^FROM .*\n", dockerfile, flags=re.M)[1]
    return "".join(f"{line}\n" for line in body.splitlines() if line and not line.startswith("#"))
