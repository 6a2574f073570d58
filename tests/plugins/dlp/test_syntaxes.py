"""Secrets in the syntaxes of many languages and in Kubernetes. The cases are model-labelled."""

import base64
import json
import random
import re
import string

import pytest

from support import guard_of, rule

chance = random.Random(18)
TOKEN = "".join(chance.choices(string.ascii_letters + string.digits, k=24))
LETTERS = "".join(chance.choices(string.ascii_letters, k=24))
ENCODED = base64.b64encode(chance.randbytes(20)).decode()
HIDDEN = "[REDACTED:kubernetes_secret]"
mask = guard_of(rule("dlp")).mask


def hidden(text):
    return re.sub(r"\[REDACTED:\w+\]", "@@", mask(text))


@pytest.mark.parametrize("value", [TOKEN, LETTERS], ids=["mixed", "letters"])
@pytest.mark.parametrize(
    "text",
    [
        'API_TOKEN: str = "@@"',
        "api_key: Final[str | None] = '@@'",
        'var apiToken string = "@@"',
        'const API_KEY: &\'static str = "@@";',
        'val password: String? = "@@"',
        'public string ClientSecret { get; set; } = "@@";',
        'char api_key[] = "@@";',
        '#define API_TOKEN "@@"',
        "API_TOKEN ?= @@",
        "API_TOKEN ::= @@",
        "API_TOKEN += @@",
        "ENV API_TOKEN @@",
        'token <- "@@"',
        'password = SecretStr("@@")',
        'System.setProperty("api.token", "@@")',
        'os.environ.setdefault("API_TOKEN", "@@")',
        "define('AUTH_KEY', '@@');",
        'process.env.API_TOKEN || "@@"',
        'source.setPassword("@@")',
        'STRIPE_KEY = "@@"',
        '{"api_key_prod": "@@", "stripe_key": "@@"}',
        "CREATE USER kim IDENTIFIED BY '@@';",
        "curl -u kim:@@",
        "curl --user=kim:@@ https://example.org",
        "curl -sS \\\n  -X POST \\\n  -u 'kim':'@@' https://example.org",
        'curl -u kim:"@@" https://example.org',
        "curl -u @@: https://example.org",
        '<add key="ClearTextPassword" value="@@" />',
        "<property value='@@' name='db.password'/>",
        '<string name="maps_api_key">@@</string>',
        "<ClientSecret>\n  @@\n</ClientSecret>",
        'sql.Open("mysql", "root:@@@tcp(db:3306)/shop")',
        "./run.sh:3:DSN=app:@@@unix(/tmp/mysql.sock)/shop",
        "mysql://app:@@@tcp(db)/shop",
        "app:@@@/shop",
        '$password = ConvertTo-SecureString "@@" -AsPlainText -Force',
        "ConvertTo-SecureString -AsPlainText -Force -String '@@'",
        "ConvertTo-SecureString @@ -AsPlainText",
        "'@@' | ConvertTo-SecureString -AsPlainText",
        'var jwtKey = []byte("@@")',
        'token.SignedString([]byte("@@"))',
        'variable "db_password" {\n  type = string\n  default = "@@"\n}',
        'requests.get(url, auth=("kim", "@@"))',
        "HTTPBasicAuth(user, '@@')",
        'smtp.login("kim@example.org", "@@")',
        'req.SetBasicAuth("kim", "@@")',
        'smtp.PlainAuth("", user, "@@", host)',
        'jwt.sign({ id: 1, role: "a" }, "@@", options)',
        'jwt.encode(payload, key="@@")',
        "port 6379\nrequirepass @@\n",
        'command: ["redis-server", "--requirepass", "@@"]',
        "db:5432:shop:app:@@\n*:*:*:kim:@@\ndb:7001:shop:app:@@",
        "Cookie: theme=dark; sessionid=@@; lang=en",
        r"net use Z: \\srv\a /user:kim @@",
        r"net use Z: \\srv\a @@ /user:kim",
        "<key>ApiToken</key>\n<string>@@</string>",
    ],
)
def test_only_the_value_is_redacted(text, value):
    assert hidden(text.replace("@@", value)) == text
    assert json.loads(hidden(json.dumps([text.replace("@@", value)]))) == [text]


@pytest.mark.parametrize(
    "text",
    [
        "ghp_" + "x" * 36,
        "GITHUB_TOKEN=ghp_" + "x" * 36,
        "AKIA" + "X" * 16,
        "this._withCredentials=e.withCredentials||!1",
        "this.secret=e.secret,this.encoding=e.encoding",
        "const FieldFlag = {\n  MULTILINE: 0x0001000,\n  PASSWORD: 0x0002000,\n};",
        "return{refresh_token:r,...c}}async function f(){}",
        'def login(password: str, encoding: str = "latin1"):',
        'token: str = "your-token-here"',
        'token_type: str = "bearer"',
        "API_TOKEN ?= $(shell cat token.txt)",
        'os.getenv("API_TOKEN", "changeme")',
        'fields = ("password", "password_confirmation")',
        'pick("token", "sha256sum")',
        '<string name="password">Password</string>',
        '<input name="password" value="{{ password }}">',
        "<secret> [--type <type>]",
        f'cache_key = "{TOKEN}"',
        f'{{"object_key": "{TOKEN}", "dedupe_key": "{TOKEN}", "key": "{TOKEN}"}}',
        'toolskey = "VS%0.f0COMNTOOLS" % version',
        'SETTINGS_KEY = "userPreferencesStorage"',
        "curl -u $USER:$TOKEN https://example.org",
        "self.password = hashed_pw2",
        "user.password = new_pw2",
        'resetPassword: "/reset-password",',
        'RESET_PASSWORD = "auth/RESET_PASSWORD"',
        '{"password": "Passwort", "newPassword": "Nueva contraseña"}',
        '"password": "Contraseña"',
        "secret: web-tls-cert",
        'fmt.Sprintf("%s:%s@tcp(%s)/%s", user, password, host, name)',
        "user:password@tcp(localhost:3306)/shop",
        "ConvertTo-SecureString $Plain -AsPlainText",
        'client.login("kim", "wrong")',
        'variable "db_password" {}\nvariable "region" {\n  default = "eu-west-1"\n}',
        "Set the requirepass directive.",
        "extends:r,atom:/@(context|base)/",
        "arn:aws:logs:*:*:log-group:shop",
        "2001:4860:4860:0:0:0:0:8888",
    ],
)
def test_placeholders_ids_and_code_are_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "password = blue_horse7",
        'password: "/blue-horse"',
        'password: "blue/Horse"',
        'password: "Passwort1"',
        'smtp.login(user, "abcd efgh ijkl mnop")',
        "requirepass bluehorse",
    ],
)
def test_a_weak_password_that_resembles_code_or_a_label_is_redacted(text):
    assert "@@" in hidden(text)


MANIFESTS = """\
apiVersion: v1
data:
  signing: @@
  "tls.key": '@@'  # rotated
  wrapped: |
    @@
    @@
  later: {{ .Values.later | b64enc }}
  empty: ""
kind: Secret
metadata:
  annotations:
    applied: |
      {"data":{"signing":"@@"},"kind":"Secret"}
  name: signing
---
kind: ConfigMap
data:
  signing: shown-value
---
items:
- data:
    a: @@
  kind: Secret
- data:
    a: shown-value
  kind: ConfigMap
kind: List
---
kind: SecretList
items:
  - metadata:
      name: one
    stringData:
      a: @@
  - data: {a: @@, b: "@@"}
"""


@pytest.mark.parametrize("margin", ["", "{:>6}\t", "{}→", "k8s/all.yaml-{}-", "+"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_secrets_data_is_redacted_in_yaml(margin, newline):
    text = "".join(
        margin.format(n) + line + newline for n, line in enumerate(MANIFESTS.splitlines())
    )
    assert hidden(text.replace("@@", ENCODED)) == text


@pytest.mark.parametrize(
    "write",
    [lambda data: data, json.dumps, lambda data: f"$ get\n{json.dumps(data, indent=2)}"],
    ids=["data", "json", "in text"],
)
def test_a_secrets_data_is_redacted_in_json_and_data(write):
    def documents(value):
        item = {"metadata": {"name": "one"}, "data": {"signing": value}}
        return [
            {"kind": "SecretList", "items": [item]},
            {"kind": "List", "items": [{**item, "kind": "Secret"}]},
            {"kind": "ConfigMap", "data": {"signing": ENCODED}},
        ]

    for given, expected in zip(documents(ENCODED), documents(HIDDEN), strict=True):
        assert mask(write(given)) == write(expected)


@pytest.mark.parametrize("value", ["0x5f3a9c21", "0x2000beef"])
def test_a_hexadecimal_password_is_no_bit_flag(value):
    assert hidden(f"  PASSWORD: {value},\n") == "  PASSWORD: @@,\n"
