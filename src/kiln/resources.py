"""Where kiln's own data lives: in the checkout, or inside the installed package in the same layout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

IS_CHECKOUT = not (_PACKAGE / "_bundled").is_dir()
ROOT = _PACKAGE.parents[1] if IS_CHECKOUT else _PACKAGE / "_bundled"

IMAGES = ROOT / "images"
TEMPLATES = ROOT / "templates"
SCRIPTS = TEMPLATES / "scripts"
OPS = ROOT / "ops"
COMPAT = ROOT / "src" / "kiln_compat"
SELFTEST = ROOT / "src" / "kiln_selftest"
