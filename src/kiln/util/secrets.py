"""What looks like a secret, and so is kept out of stack files and images."""

import re

_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|(API|ACCESS|PRIVATE|LICEN[CS]E|ACCOUNT)_?KEYS?|(^|_)(PASS|PWD|PAT))"
    r"(_?\d+)?$|(^|_)(SECRET|PASSWORD|ACCESS_KEY|API_KEY|PRIVATE_KEY)_"
)
_VAGUE_NAME = re.compile(r"(^|_)(KEYS?|AUTH|DSN|CREDENTIALS?)(_?\d+)?$")  # SORT_KEY, or STRIPE_KEY
_HARMLESS_NAME = re.compile(
    r"_(FILE|PATH|DIR|NAME|HEADER|ENV|VAR|URL|ARN|REF|STDIN|LENGTH|REGION|BACKEND|PROVIDER)$|^_*(USE|NO|ASK)_"
    r"|(^|_)(PAD|EOS|BOS|UNK|SEP|CLS|MASK|STOP|START|END|IMAGE|MAX|PER)_TOKEN|(^|_)(GPG|RECV|PUBLIC)_KEY"
)
# A switch, a path, an address, a variable, a blank to fill, or a tokenizer's <pad>.
_HARMLESS_VALUE = re.compile(
    r"(?i:|\d{1,3}|true|false|yes|no|on|off|none|null|empty)|(~|\.\.?|/[a-z]+)/\S*|\w+://\S*|\$[{(]?[A-Za-z_].*|[<{\[].*[>}\]]"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z\d+/=]{16}|[\da-f]{8}-[\da-f]{4}-")
_IN_URL = re.compile(
    r"://[^\s/:@]*:(?!\$[{(A-Za-z_]|\{|\d+[/?])[^\s@\"']+@(?!sha256:)"  # a URL's password
    r"|https?://(?=[\w-]*\d|[\w-]{20})[\w-]+@"  # or a token in the user's place
    r"|://\S+[?&][\w-]*(?i:token|key|sig|signature|password|secret)=[^\s$&{\"']"
)
_VALUE = re.compile(
    f"{_IN_URL.pattern}"
    r"|\bcurl\b[^\n|;&]* (-u|--user)[ =]?[\"']?[^\s:\"']+:[^\s$\"']"
    r"|PRIVATE KEY-----|\bBearer (?=[\w.-]*\d|[\w.-]{16})|Authorization: *(Bearer|Basic|[Tt]oken) \w"
    r"|\b(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA)(?=[a-z_-]*[A-Z0-9])(?=[\w-]*[A-Za-z\d]{16})"
)
# `--flag value`, `NAME=value` or `"name": "value"`. In `f(token=args.token)` the value is code.
_SETTING = re.compile(
    r"""(?<![\w-])(?P<name>--[\w-]+(?= )|[\w-]+(?==)|[\w-]+(?=["']: *["']))(?: +|=|["']: *)"""
    r"""(?=(?P<value>(?P<quote>["'])[^"']*(?=(?P=quote))|[^\s"'()\[\],;&=-][^\s"'()\[\],;&]*(?=[\s"';&]|$)))"""
)


def is_secret(name: str, value: str) -> bool:
    """For a variable, a label or a flag."""
    return _is_secret_setting(name, value) or in_command(value)


def in_command(text: str) -> bool:
    """For a command, a connection string or any other text that may hold settings."""
    settings = ((each["name"], each["value"].lstrip("\"'")) for each in _SETTING.finditer(text))
    return bool(_VALUE.search(text)) or any(_is_secret_setting(name, value) for name, value in settings)


def in_urls(text: str) -> bool:
    """For a file that lists packages and indexes."""
    lines = (line for line in text.splitlines() if "://" in line and not line.lstrip().startswith("#"))
    return any(_IN_URL.search(url) for line in lines for url in re.findall(r"https?://[^\s\"']{1,2000}", line))


def _is_secret_setting(name: str, value: str) -> bool:
    name = re.sub(r"\W", "_", name).upper()
    if _HARMLESS_NAME.search(name) or _HARMLESS_VALUE.fullmatch(value):
        return False
    return bool(_NAME.search(name) or (_VAGUE_NAME.search(name) and _RANDOM.search(value)))
