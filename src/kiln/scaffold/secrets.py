"""What looks like a secret, and so is kept out of a stack file."""

import re

ADVICE = "it looks like a secret; give it when the container starts, or to a step under `secrets`"

_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|(^|_)(KEYS?|PASS|PWD|PAT|AUTH|DSN))(_?\d+)?$"
    r"|(^|_)(SECRET|PASSWORD|ACCESS_KEY|API_KEY|PRIVATE_KEY)_(?!FILE$|PATH$|DIR$)"
)
_VALUE = re.compile(
    r"://(?!git@)[^\s/@]+@|://\S+[?&]\w*(token|key|sig\w*|password)=|PRIVATE KEY-----|\bBearer \w"
    r"|\b(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA)(?=[\w-]*[A-Z0-9])[\w-]{16,}"
)


def is_secret(name: str, value: str) -> bool:
    """For a variable, label or flag. A switch such as USE_AUTH=false is none."""
    is_switch = value.lower() in ("", "0", "1", "true", "false", "yes", "no", "on", "off")
    return bool(_VALUE.search(value) or (_NAME.search(re.sub(r"\W", "_", name).upper()) and not is_switch))


def in_command(command: str) -> bool:
    """A value that starts with $ is a variable's, and so not in the command."""
    settings = re.findall(r"""(--[\w-]+(?=[ =])|\b[A-Z_]+(?==))[ =]+["']?([^\s$"'-]\S*)""", command)
    return is_secret("", command) or any(is_secret(name, value) for name, value in settings)
