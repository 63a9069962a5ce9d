"""An image that a rehearsal built."""

from kiln.engine import container
from kiln.formats.manifest import MANIFEST_PATH
from kiln.stack import manifest
from support.engines import engine_of


class Built:
    def __init__(self, kiln, run):
        """`run` is that of `kiln build --json`."""
        result = run.ok().json
        self.kiln, self.image, self.tags, self.report = kiln, result["image"], result["tags"], result["report"]
        self.checks = {check["id"]: check for check in self.report["checks"]}
        self.target = manifest.parse(self.run("cat", MANIFEST_PATH).encode(), self.image).lock

    def outcomes(self, *ids):
        return {self.checks[each]["outcome"] for each in ids}

    def run(self, *command, **options):
        """With no shell and no entrypoint."""
        with engine_of(self.kiln) as engine:
            outcome = container.capture(engine, container.Container(self.image, command, **options))
        assert outcome.status == 0, outcome.stderr.decode()
        return outcome.stdout.decode().strip()

    def assert_candidate(self, tag):
        print(f"{tag}: {self.report['verdict']}, on a stand-in base and with no device")
        assert self.report["verdict"] == "candidate"
        assert tag in self.tags
        assert {check["outcome"] for check in self.checks.values() if check["tier"] == "device"} == {"not-run"}
        assert self.target.base.kind == "registry"
        assert self.target.base.digest.startswith("sha256:")
