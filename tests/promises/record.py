"""Records what a release makes: python tests/promises/record.py CHECKOUT FOLDER

CHECKOUT is that release, after `make setup`. FOLDER must already hold a `service/` for it to lock.
KILN_TEST_DOCKER_HOST names the daemon to use.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from promises import tour
from support import registry, shipping
from support.engines import engine_of
from support.runner import Kiln


def stored_image(kiln, images, scratch, folder):
    private, public = shipping.key_pair(scratch / "keys")
    toy = images.make(name="stored", runnable=False)
    with registry.serve(scratch / "stored") as served:
        shipping.at_site(kiln, served, scratch / "signing.toml", signing_key=private)("push", toy.id).ok()
    with tarfile.open(folder / "registry.tar.gz", "w:gz") as archive:
        archive.add(served.folder / "storage", "storage")
    shutil.copy(public, folder)
    kiln("save", toy.id, "-o", folder / "bundle.tar").ok()


def record(checkout, folder, scratch):
    lab = Kiln.at(scratch / "home", scratch, DOCKER_HOST=os.environ["KILN_TEST_DOCKER_HOST"])
    kiln, stack = Kiln(lab.env, scratch, (str(checkout / ".venv/bin/kiln"),)), folder / "service/speech.toml"
    kiln("lock", stack, "--platform=amd64").ok()
    report = kiln.json("build", "cpu").ok().json["report"]
    (folder / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    with engine_of(kiln) as engine, registry.serve(scratch / "registry") as served:
        images = shipping.Images(kiln, engine)
        answers = tour.answers(shipping.at_site(kiln, served, scratch / "kiln.toml"), images, scratch, stack)
        stored_image(kiln, images, scratch, folder)
        images.remove(engine)
    interface = {"flags": tour.flags(kiln), "answers": answers, "make": tour.make_targets(checkout)}
    (folder / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(*(Path(word).resolve() for word in sys.argv[1:]), Path(temporary))
