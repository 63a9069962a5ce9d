"""Installs the dev extra with uv, which takes a fraction of pip's time but does not read pip's settings."""

import ast
import os
import subprocess
import sys

FLAGS = ("index-url", "extra-index-url", "find-links", "trusted-host")
VARIABLES = {"cert": "SSL_CERT_FILE", "proxy": "ALL_PROXY"}


def pip_settings() -> dict[str, str]:
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    found = dict(line.split("=", 1) for line in listing.splitlines())
    return {
        name.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # the last wins
        for name, value in found.items()
        if name.startswith(section)
    }


settings = pip_settings()
flags = [f"--{name}={word}" for name in FLAGS for word in settings.get(name, "").split()]
variables = {variable: settings[name] for name, variable in VARIABLES.items() if name in settings}
command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", f"--python={sys.executable}", "--editable=.[dev]"]
# Like pip, take the best version that any index has.
sys.exit(subprocess.call([*command, "--index-strategy=unsafe-best-match", *flags], env=os.environ | variables))
