import os
import urllib.request


def test_its_kernels_run():
    assert urllib.request.urlopen(os.environ["KILN_SERVE_URL"] + "/kernels").status == 200
