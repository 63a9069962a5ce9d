"""A stack that would publish a secret is refused, and one that only sounds so is not."""

import pytest

from kiln.stack import rules
from kiln.stack.load import load
from kiln.util import secrets
from support.toys import write

URL = "https://bob:hunter2@files.example/a"


def findings(folder, text):
    return rules.check(load(str(write(folder / "mine.toml", f'extends = "cpu"\n{text}'))))


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('env.HF_TOKEN = "hunter2"', "env.HF_TOKEN"),
        ('build.lib.env.GITHUB_TOKEN = "hunter2"', "build.lib.env.GITHUB_TOKEN"),
        (f'steps = [{{ run = "true" }}, {{ run = "curl {URL}" }}]', "steps.2"),
        ('steps = [{ run = ["login", "--password", "hunter2"] }]', "steps.1"),
        (f'serve.command = ["serve", "{URL}"]', "serve.command"),
        ('serve = { command = ["serve"], health = "/up?token=hunter2" }', "serve.health"),
        ('image.command = ["serve", "--api-key", "hunter2"]', "image.command"),
        (f'image.entrypoint = ["sh", "-c", "get {URL}"]', "image.entrypoint"),
        (f'image.labels.source = "{URL}"', "image.labels.source"),
        (f'serve.test_env = {{ API_KEY = "dummy", DB = "{URL}" }}', "serve.test_env.DB"),
        (f'warm.command = ["get", "{URL}"]', "warm.command"),
    ],
)
def test_each_place_is_searched_and_named_without_the_secret(tmp_path, text, key):
    (finding,) = findings(tmp_path, text)
    assert (finding.severity, finding.rule) == ("error", "stack.secret")
    assert f"`{key}`" in finding.message and "hunter2" not in repr(finding)


def test_a_waiver_covers_its_own_key_alone(tmp_path):
    text = 'env = { A_TOKEN = "demo", B_TOKEN = "demo" }\nwaive."stack.secret[env.A_TOKEN]" = "public"'
    assert [finding.severity for finding in findings(tmp_path, text)] == ["note", "error"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB", "host=db password=X"),
        ("DB", "Server=db;Uid=me;Pwd=hunter2;"),
        ("DB", "redis://:hunter2@cache"),
        ("DB", "postgres://me:a/b#c@db/x"),
        ("CONFIG", '{"api_key": "hunter2"}'),
        ("PGPASSWORD", "123456"),
        ("STRIPE_KEY", "a1b2c3d4e5f6a7b8c9"),
        ("LOGIN", "hf_" + "aB" * 17),
        ("", "curl -u bob:hunter2 https://files.example"),
        ("", "curl -H 'Authorization: Bearer hunter' https://files.example"),
        ("", "git clone https://a1b2c3@git.example/a"),
        ("", """python -c 'login(token="hunter2")'"""),
        ("", "export TOKEN=hunter2; fetch"),
        ("", "serve --verbose --hf-token=hunter2"),
    ],
)
def test_a_secret_is_found(name, value):
    assert secrets.is_secret(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB", "postgres://app@db:5432/x"),
        ("MODEL", "http://hub.example:8080/owner/model@main"),
        ("BASE", "docker://registry.example:5000/a@sha256:abc"),
        ("REPOSITORY", "https://team@git.example/a"),
        ("PAD_TOKEN", "pad"),
        ("SPECIAL_TOKEN", "<|end|>"),
        ("SORT_KEY", "created_at"),
        ("CACHE_KEY", "embeddings-model-v2"),
        ("API_KEY_HEADER", "X-API-Key"),
        ("OPENAI_API_KEY", "EMPTY"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/run/secrets/account.json"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
        ("MODEL", "owner/sk-bert-base-v2-finetuned"),
        ("", 'curl -u "bob:$PASSWORD" https://bob:${PASSWORD}@files.example/a?token=$TOKEN'),
        ("", 'curl -H "Authorization: Bearer $TOKEN" https://files.example'),
        ("", 'hf auth login --token "$HF_TOKEN"'),
        ("", "TOKEN=$(cat /run/token) fetch --use-auth-token owner/model"),
        ("", """python -c 'get(name, token=os.environ["HF_TOKEN"]); get(token=token); get(token=True)'"""),
        ("", "vllm serve {model} --max-num-batched-tokens 8192 --tokenizer owner/model --ssl-keyfile key.pem"),
    ],
)
def test_what_only_sounds_like_one_is_not(name, value):
    assert not secrets.is_secret(name, value)
