"""An image whose own libcuda hides the host's."""

import pytest

from kiln.host import driver_copies, probe
from support import hosts
from support.small_images import engine_of, labels

COMPAT = "/usr/local/cuda-12.9/compat"
FILES = {
    f"{COMPAT}/libcuda.so.575.57.08": "a library",
    "/etc/ld.so.conf": "include /etc/ld.so.conf.d/*.conf\n",
    "/etc/ld.so.conf.d/x86_64-linux-gnu.conf": "# Multiarch support\n/usr/lib/x86_64-linux-gnu\n",
}


def test_the_doctor_names_an_old_copy_that_comes_first(lab, shelf, tmp_path):
    image = shelf.shell(
        *labels("cuda", "sm90", "12.9"), files=FILES | {"/etc/ld.so.conf.d/00-compat.conf": f"{COMPAT}/"}
    )
    (answer,) = lab.json("doctor", image, "--root", hosts.nvidia(tmp_path)).ok().json["images"]
    (finding,) = answer["findings"]
    assert (answer["verdict"], finding["rule"]) == ("caveat", "image.driver-copy")
    assert f"/etc/ld.so.conf.d/00-compat.conf puts the image's {COMPAT}/libcuda.so.575.57.08" in finding["message"]


@pytest.mark.parametrize(
    ("conf", "path", "driver", "named"),
    [
        ("zz.conf", f"/empty:{COMPAT}", "580.82.07", True),
        ("zz.conf", "/empty", "580.82.07", False),
        ("00.conf", "/empty", "575.57.08", False),
        ("00.conf", "/empty", "570.86.10", False),
    ],
    ids=["by the variable", "behind the host's", "the same version", "forward compatibility"],
)
def test_only_a_copy_that_is_both_older_and_ahead_counts(lab, shelf, tmp_path, conf, path, driver, named):
    image = shelf.shell(f"ENV LD_LIBRARY_PATH={path}", files=FILES | {f"/etc/ld.so.conf.d/{conf}": COMPAT})
    found = probe.local(hosts.nvidia(tmp_path, driver)).hardware("cuda")
    with engine_of(lab) as engine:
        assert bool(driver_copies.check(engine, engine.require_image(image), found)) == named
