"""Values that are known by what stands around them. In each case, «» marks the hits."""

import json
import re
from decimal import Decimal

import pytest

from support import guard_of, rule

mask = guard_of(rule("dlp", detect=["secrets", "pii"])).mask

WORD, MIXED = "sword" + "fish", "aB3d" * 4

CASES = {
    "secret": [
        "DB_PASSWORD=«WORD»\nPORT=80",
        "DB_PASSWORD=«WORD-P@ss,w0rd&x=1(a»",
        "DB_PASS=«12345678»",
        'export API_KEY="«MIXED»"',
        "SECRET_KEY = '«x$k(2#a{b%9=@WORD»'",
        "SERVICE_TOKEN=«WORD»",
        "  password: «WORD» # the database's",
        "  password: «correct horse WORD staple»",
        "db:\r  password: «WORD»\r",
        "\ufeffpassword: «WORD»",
        '  password: "«correct horse WORD»"',
        "  secret: |\n    «MIXED\n    MIXED»\n  next: 1",
        "  - MYSQL_ROOT_PASSWORD=«WORD»",
        "[db]\npassword = «WORD»\n",
        "login failed password=«WORD» user=pat",
        "Server=a;Password=«WORD two»;Timeout=3",
        "https://example.org/cb?access_token=«MIXED»&x=1",
        "mysql --password=«WORD» db",
        "tool --token «MIXED»",
        "<password>«WORD»</password>",
        "{'password': '«WORD»'}",
        r'log "{\"password\": \"«WORD»\"}" end',
        "X-Api-Key: «MIXED»",
        "**Password:** «MIXED»\n- **API key**: `«MIXED»` (keep it safe)",
        "[db_password]: «MIXED»",
        "password:\xa0«MIXED»\nAPI_KEY\xa0=\xa0«MIXED»",
        "Your API key: «MIXED»\nKeep it safe.",
        'Secret Key = "«MIXED»"',
        "PASSWORD=«MIXED»;reboot",
        "PASSWORD=«MIXED»&&make deploy",
    ],
    "url_password": [
        "postgres://app:«p@WORD»@db.example.org:5432/x",
        "redis://:«WORD»@localhost",
        "https://pat:«p%40WORD»@example.org/a",
    ],
    "command_password": [
        "mysql -uroot -p«WORD» shop; ls",
        "mysqldump -P3306 -p'«a&B#WORD»' shop",
        "curl -s -u kim:«WORD» https://example.org|jq",
        'curl https://example.org --user "kim:«WORD»"',
        "sshpass -p «WORD» ssh -p 2222 host",
        "docker login -u kim -p «WORD»",
        "redis-cli -h db -a «WORD» ping",
    ],
    "authorization": [
        'curl -H "Authorization: Bearer «abc.def-123»" x',
        "Proxy-Authorization: Basic «MIXED==»",
        "authorization: «MIXED»",
        "sent Bearer «MIXEDMIXED» twice",
    ],
    "phone": [
        "«+44 20 7946 0958» or «(415) 555-0142», «+14155550142».",
        "«415.555.0142» and «1-415-555-0142 ext. 12»",
        "My phone is «415 555 0142»",
        "Tel. «020 7946 0958»/«020 7946 0959»",
        "Mobile:\n«0732/6202044»",
        "«(02) 5550 4000» (office)",
        "Please ring me on «0612345678».",
    ],
    "iban": [
        "to «DE89 3704 0044 0532 0130 00» EUR",
        "«BE68 5390 0754 7034» THEN",
        "«gb82west12345698765432»",
        "fy24 «de89 3704 0044 0532 0130 00» and «gb82 west 1234 5698 7654 32»",
        "«DE89\u00a03704\u00a00044\u00a00532\u00a00130\u00a000»",
        "«BE68\u202f5390\u202f0754\u202f7034» 100",
        "«DE89-3704-0044-0532-0130-00», «be68-5390-0754-7034»",
    ],
    "us_ssn": ["«123-45-6789»", "SSN: «123456789»", "social security no. «123 45 6789»"],
    "ip_address": [
        "«10.0.0.12»:80",
        "http://«52.1.2.3»/a",
        "[«2001:db8::1»]:443",
        "«2001:db8:0:1:a:b:c:d»",
        "dns «8.8.8.8»",
        "«192.168.0.1»-«192.168.0.9».",
    ],
    "email": ["'«o'brien@example.org»'", "«Červinková@example.cz»", "请发«pat@example.org»"],
    "credit_card": ["card «5641820000000005»"],
}
MARKED = [(label, case) for label, cases in CASES.items() for case in cases]


@pytest.mark.parametrize(
    "write",
    [str, lambda text: json.dumps({"out": text}), lambda text: json.dumps([json.dumps([text])])],
    ids=["text", "json", "json-in-json"],
)
@pytest.mark.parametrize(("label", "case"), MARKED)
def test_only_the_value_is_replaced(label, case, write):
    text = re.sub("[«»]", "", case)
    text = re.sub("(?<!PASS)WORD", WORD, text).replace("MIXED", MIXED)
    expected = write(re.sub("«[^»]*»", f"[REDACTED:{label}]", case))
    assert mask(write(text)) == expected
    assert mask(expected) is expected


@pytest.mark.parametrize(
    "text",
    [
        "password = getpass()",
        "    self.password = password",
        "def f(password: str, token: Optional[str] = None, secret=None):",
        "    password: SecretStr",
        "connect(password=password, token=token2)",
        "const apiKey = process.env.API_KEY;",
        "  password: req.body.password",
        "  token: ${{ secrets.GITHUB_TOKEN }}",
        "DB_PASSWORD=${DB_PASSWORD}\nA_PASSWORD=$DB_PASS\nB_PASSWORD=\nTOKEN=$(cat file)",
        "API_KEY=your-api-key-here\nAPI_KEY=<key>\nAPI_KEY=sk-...\nAPI_KEY=xxxxxxxx",
        "PASSWORD_FILE=/run/secrets/db\nPWD=/home/pat",
        'TOKEN_FIELD = "access_token"',
        "    password: The password to use.",
        'password = input("Password: ") + f("x")',
        'echo "password="x; make deploy; echo ""',
        'headers = {"Authorization": f"Bearer {token}"}',
        "Authorization: Bearer $TOKEN\nAuthorization: Bearer YOUR_TOKEN",
        "postgres://user:${PW}@host/x http://host:8080/a@b",
        "**Password:** Required. **API key**: `YOUR_API_KEY_2` [token]: https://a.example/v2",
        "**next_page_token**: abc123def456\nif os.environ[token]: base64.b64encode(x)",
        'mysql -p shop; mysql -p"$DB_PASS"; mysql -P3306; mysql --port 3306; mysql -ppassword',
        "curl -u user:pass x; curl -u $USER:$TOKEN x; docker run -u 1000:1000 -p 8080:80 mysql",
        "docker run -d --name mysql -p3306:3306 mysql; docker run --name mongo -p 27017:27017 a",
        "echo 'mysql -p'; make deploy; echo 'x'; mysql -e x && mkdir -pv build/out",
        "sshpass -e ssh -p 2222 host; docker login --password-stdin",
        "--- PASS: TestFoo123 (0.00s)",
        "Private key: certs/server-2024.key\nSigning key: RSA-4096-SHA256",
        "API key: missing\nPrivate key: id_ed25519\nAPI key: YOUR_API_KEY_2",
        '{"js-tokens": "^4.0.0", "jsonwebtoken": "9.0.0", "cookie-secret": "1.0.2"}',
        '{"max_tokens": 1000, "next_page_token": "abc123def456", "token": "the", "secret": true}',
        '{"password": "Enter your password", "bypass": "always"}',
        "version 10.0.19041.1 v1.2.3.4 1.2.3.4 pkg==4.12.0.88 Chrome/120.0.0.0",
        '"version": "4.12.0.88"',
        "127.0.0.1 0.0.0.0 a[1::2] std::vector 12:30:45 aa:bb:cc:dd:ee:ff",
        "2024-01-15 10:30:00 +0000 call at 2024-01-15 10:30, call on 12/05/2024",
        "message id 1234567890, call took 1234567 ns, call at 1767225600",
        "order 423-456-7890 price 1 234 567 +1234567890 iPhone 15 128 256 512",
        "KEY-BE68-5390-0754-7034 BE68-5390-0754-7034-1111 de89 3704 0044 0532 0130 01",
        "BE68?5390?0754?7034 BE68\u4e005390\u4e000754\u4e007034",
        "DE89 3704 0044 0532 0130 01 000-12-3456 123456789 5641820000000005",
        "password: [TOKEN:secret:0123456789abcdef] [TOKEN:phone:4111111111111111]",
    ],
)
def test_code_references_and_lookalikes_are_left_alone(text):
    assert mask(text) is text


@pytest.mark.parametrize("write", [lambda data: data, json.dumps], ids=["data", "json"])
@pytest.mark.parametrize(
    ("build", "value", "label"),
    [
        (lambda x: {"db": {"password": x, "user": "pat"}}, WORD, "secret"),
        (lambda x: {"password": x, "port": 5432}, 123456, "secret"),
        (lambda x: {"clientSecret": x}, f'a"{WORD}\\', "secret"),
        (lambda x: {"api_keys": [x, x], "other": [WORD]}, MIXED, "secret"),
        (
            lambda x: [{"name": "DB_PASSWORD", "value": x}, {"name": "A", "value": WORD}],
            WORD,
            "secret",
        ),
        (lambda x: {"Name": "/db/password", "Type": "Secure", "Value": x}, WORD, "secret"),
        (lambda x: [{"value": x, "key": "API_KEY"}, {"value": WORD, "key": "A"}], WORD, "secret"),
        (lambda x: {"API key": x}, WORD, "secret"),
        (lambda x: {"secretKeyBase": x}, WORD, "secret"),
        (lambda x: {"Authorization": f"Bearer {x}"}, MIXED, "authorization"),
        (lambda x: {"token": x}, "ghp_" + "a1B" * 12, "github_token"),
        (lambda x: {"phone_number": x, "hotel": "5550142"}, "555 0142", "phone"),
        (lambda x: {"phones": [x, x], "n": [5550142]}, 4155550142, "phone"),
        (lambda x: {"mobile": x}, 4155550142, "phone"),
        (lambda x: {"ssn": x}, "123456789", "us_ssn"),
    ],
)
def test_a_key_gives_its_value_away(build, value, label, write):
    expected = write(build(f"[REDACTED:{label}]"))
    assert mask(write(build(value))) == expected
    assert mask(expected) is expected


def test_a_key_speaks_for_a_set_and_a_decimal():
    masked = mask({"api_keys": {MIXED}, "ssn": Decimal(123456789), "n": Decimal(123456789)})
    assert masked == {"api_keys": {"[REDACTED:secret]"}, "ssn": "[REDACTED:us_ssn]", "n": 123456789}


def test_one_string_is_no_context_for_another():
    values = ["phone", "555 0142", "password=", MIXED]
    assert mask(values) is values


def test_a_long_value_leaves_no_tail():
    assert mask(f"API_KEY={MIXED * 500} x") == "API_KEY=[REDACTED:secret] x"
