"""Where KILN_HOME is. Apart from `home`, so that a receipt can be found before anything else is imported."""

import os


def home() -> str:
    if chosen := os.environ.get("KILN_HOME"):
        return os.path.realpath(os.path.expanduser(chosen))
    return os.path.join(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "kiln")
