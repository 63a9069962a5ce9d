"""Where kiln's files are in an image. The manifest there says what the image was built from."""

MANIFEST_FORMAT = 1
ROOT = "/opt/kiln"
MANIFEST_PATH = f"{ROOT}/manifest.json"
PAYLOAD = f"{ROOT}/selftest"
WARM = f"{ROOT}/warm"
INIT = f"{ROOT}/bin/kiln-init"
HEALTH_CHECK = f"{ROOT}/bin/kiln-health"
RESERVED = (ROOT, "/dev", "/proc", "/sys")  # no file of the user's may go there
