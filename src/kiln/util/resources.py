"""Where kiln's own data lives: in the checkout, or inside the installed package in the same layout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]

IS_CHECKOUT = not (PACKAGE / "_bundled").is_dir()
ROOT = PACKAGE.parents[1] if IS_CHECKOUT else PACKAGE / "_bundled"

IMAGES = ROOT / "images"
TEMPLATES = ROOT / "templates"
SCRIPTS = TEMPLATES / "scripts"
DPKG = TEMPLATES / "dpkg"
REFERENCE = ROOT / "docs" / "reference"
OPS = ROOT / "ops"
COMPAT = ROOT / "src" / "kiln_compat"
SELFTEST = ROOT / "src" / "kiln_selftest"
