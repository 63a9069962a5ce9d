"""From a plan to the text of its Dockerfile."""

import json
import re
import shlex
from functools import cache
from typing import Literal

import jinja2

from kiln.dockerfile.environment import Environment
from kiln.util import resources
from kiln.util.errors import BadInput
from kiln.util.files import read_text

# Of `run_with_apt()`. A stage that mounts it gets the network and the site's apt settings.
APT_MOUNT = "--mount=type=secret,id=kiln-apt-mirrors"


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
    environment.globals["apt_mount"] = APT_MOUNT
    return environment


def dockerfile(skeleton: Literal["apt-plan", "os", "wheel", "image"], environment: Environment, **more: object) -> str:
    """One of templates/skeletons, with the blocks that the vendor's template fills."""
    own, names = environment.vendor_template, {"skeleton": f"skeletons/{skeleton}.j2", **vars(environment), **more}
    if not own.exists():
        return _templates().get_template("Dockerfile.j2").render(names)
    try:
        return _templates().from_string(read_text(own)).render(names)
    except jinja2.TemplateError as error:
        raise BadInput("vendor.template", f"{own}: {error}", "Correct the template.") from error
