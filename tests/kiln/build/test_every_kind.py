"""What kiln writes for one locked service with every kind of input, as it was reviewed.

After a change that is meant, run with KILN_UPDATE_GOLDEN=1 and review the difference.
"""

import json
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from kiln import __version__
from kiln.build import manifest, own_files
from kiln.build.plan import plan
from kiln.dockerfile import environment, render
from kiln.formats import lockfile
from kiln.inputs import kinds
from kiln.release import provenance
from kiln.stack.load import load
from support import every_kind, toys
from support.hadolint import hadolint

GOLDEN = Path(__file__).parent / "every_kind"
DOCKERFILES = ("Dockerfile", "os.Dockerfile", "wheel.Dockerfile", "apt-plan.Dockerfile")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-kind")
    for name, text in every_kind.FILES.items():
        toys.write(folder / name, text)
    stack = load(str(toys.write(folder / "service.toml", every_kind.STACK)), platform=every_kind.PLATFORM)
    target = replace(every_kind.TARGET, inputs=kinds.requests(stack))
    planned = plan(stack, target)
    record = manifest.of(stack, target, planned, own_files.of(stack))
    contents = every_kind.contents(record)
    texts = {
        "Dockerfile": planned.dockerfile(),
        **{
            f"{name}.Dockerfile": render.dockerfile(name, environment.of(stack, target))
            for name in ("os", "wheel", "apt-plan")
        },
        "service.lock": lockfile.dumps(lockfile.Lock(lockfile.FORMAT, [target])),
        "manifest.json": json.dumps(json.loads(record.encode()) | {"lock": "as in service.lock"}, indent=1) + "\n",
        "sbom.json": json.dumps(contents.sbom(), indent=1) + "\n",
    }
    statement = provenance.statement(contents, None, "service", contents.digest)
    statement["predicate"]["buildDefinition"]["externalParameters"]["stack"] = "as in manifest.json"
    texts["provenance.json"] = json.dumps(statement, indent=1) + "\n"
    assert str(folder) not in "".join(texts.values())
    return {name: text.replace(f'"{__version__}"', '"..."') for name, text in texts.items()}


@pytest.mark.parametrize("name", [*DOCKERFILES, "service.lock", "manifest.json", "sbom.json", "provenance.json"])
def test_it_is_as_reviewed(written, name):
    if os.environ.get("KILN_UPDATE_GOLDEN"):
        toys.write(GOLDEN / name, written[name])
    assert written[name] == (GOLDEN / name).read_text()


@pytest.mark.slow
def test_hadolint_finds_nothing():
    assert hadolint(GOLDEN / name for name in DOCKERFILES) == []
