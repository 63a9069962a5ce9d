"""What an adopted base already has: the extras of its packages, and build tools."""

import pytest

from kiln.formats import lockfile
from support import small_images, toys

SITE = "/usr/lib/python3/dist-packages"
INSTALLED = {
    "torch": ("2.13.0+cpu", []),
    "numpy": ("2.0", []),
    "pip": ("25.0", []),
    "Web_Server": ("1.0", ['fast-loop; extra == "standard"']),
    "engine": ("1.0", ["absent", 'sound; extra == "audio"', 'web-server[standard]; extra == "audio"']),
    "unasked": ("1.0", ['absent; extra == "audio"']),
}


def test_extras_are_read_from_the_base_as_far_as_they_lead(lab, os_stage, tmp_path):
    files = {}
    for name, (version, requires) in INSTALLED.items():
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
        files[f"{SITE}/{name}-{version}.dist-info/METADATA"] = "\n".join(lines).encode()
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


@pytest.mark.parametrize(
    ("programs", "fetched"),
    [
        ({"cmake": "cmake version 3.28.3", "ninja": "1.11.1.git.kitware", "nvcc": "(c) 2005-2025 release 12.8"}, set()),
        (
            {"cmake": "cmake version 3.16.3", "ninja": "broken 1.11"},
            {"cmake", "ninja", "nvidia-cuda-nvcc", "nvidia-nvvm"},
        ),
    ],
)
def test_only_the_build_tools_that_the_base_lacks_are_fetched(lab, os_stage, tmp_path, programs, fetched):
    versions = {"torch": "2.11.0", "triton": "3.6.0", "numpy": "2.0", "pip": "25.0"}
    files = {
        f"{SITE}/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}".encode()
        for name, version in versions.items()
    }
    script = ["mkdir -p /usr/local/cuda/bin"]
    for name, says in programs.items():
        path = f"/usr/local/{'cuda/' * (name == 'nvcc')}bin/{name}"
        script.append(f"""echo 'echo "{says}"; exit {int("broken" in says)}' >{path}; chmod +x {path}""")
    with small_images.Shelf(lab) as shelf:
        base = shelf.layered(os_stage, "; ".join(script), files=files)
        lab("lock", toys.write(tmp_path / "mine.toml", f'extends = "cuda"\nbase = "{base}"\nadopt = true')).ok()
    (target,) = lockfile.read(tmp_path / "mine.lock").targets
    tools = {each.name for each in target.tools if each.layer == "ops"}
    assert tools >= fetched and bool(tools) == bool(fetched)
