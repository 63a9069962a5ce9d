"""Where kiln's files are in an image. The manifest there says what the image was built from."""

MANIFEST_FORMAT = 1
ROOT = "/opt/kiln"
MANIFEST_PATH = f"{ROOT}/manifest.json"
PAYLOAD = f"{ROOT}/selftest"
