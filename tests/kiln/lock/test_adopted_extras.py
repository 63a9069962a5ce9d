"""Extras of packages that an adopted base already has."""

from kiln.formats import lockfile
from support import small_images, toys

INSTALLED = {
    "torch": ("2.13.0+cpu", []),
    "numpy": ("2.0", []),
    "pip": ("25.0", []),
    "Web_Server": ("1.0", ['fast-loop; extra == "standard"']),
    "engine": ("1.0", ["absent", 'sound; extra == "audio"', 'web-server[standard]; extra == "audio"']),
    "unasked": ("1.0", ['absent; extra == "audio"']),
}


def test_they_are_read_from_the_base_as_far_as_they_lead(lab, os_stage, tmp_path):
    files = {}
    for name, (version, requires) in INSTALLED.items():
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
        files[f"/usr/lib/python3/dist-packages/{name}-{version}.dist-info/METADATA"] = "\n".join(lines).encode()
    for name in ("sound", "fast-loop"):
        toys.wheel(tmp_path / "dist", name, "1.0")
    with small_images.Shelf(lab) as shelf:
        base = shelf.layered(os_stage, "true", files=files)
        text = f'extends = "cpu"\nbase = "{base}"\nadopt = true\nwheels = ["dist"]\nrequirements = ["engine[audio,x]"]'
        run = lab("lock", toys.write(tmp_path / "mine.toml", text)).ok()
    (target,) = lockfile.read(tmp_path / "mine.lock").targets
    assert {package.name: package.layer for package in target.packages} == {"sound": "user", "fast-loop": "user"}
    assert [line for line in run.stderr.splitlines() if "lock.extra" in line] == [
        "warning: engine[x] adds nothing: engine has no such extra [lock.extra]"
    ]
