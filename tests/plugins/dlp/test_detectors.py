import base64
import hashlib
import json
import random
import uuid
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import guard_of, refusal, rule
from toolveto_dlp import _candidates, _detectors
from toolveto_dlp.testing import check_detector

mask = guard_of(rule("dlp", detect=["secrets", "pii"])).mask


def filler(length, alphabet="aB3dE6gH9"):
    return (alphabet * length)[:length]


def hexes(length):
    return filler(length, "0af59c")


UUID = str(uuid.UUID(hexes(32)))
SECRETS = [
    ("aws_access_key", "AKIA" + filler(16, "QZ27")),
    ("google_api_key", "AIza" + filler(35, "a-B_3")),
    ("google_oauth_secret", "GOCSPX-" + filler(28)),
    ("google_oauth_secret", "ya29." + filler(90)),
    ("digitalocean_token", "dop_v1_" + filler(64, "0af")),
    ("github_token", "ghp_" + filler(36)),
    ("github_token", "github_pat_" + filler(22) + "_" + filler(59)),
    ("gitlab_token", "glpat-" + filler(20)),
    ("anthropic_key", "sk-ant-api03-" + filler(95, "a-B_3")),
    ("openai_key", "sk-" + filler(48)),
    ("openai_key", "sk-proj-" + filler(120, "a-B_3")),
    ("huggingface_token", "hf_" + filler(34)),
    ("stripe_key", "sk_live_" + filler(24)),
    ("stripe_key", "whsec_" + filler(32)),
    ("slack_token", "xoxb-" + "1234567890-" * 2 + filler(24)),
    ("slack_webhook", "https://hooks.slack.com/services/" + "T0A1/B0A1/" + filler(24)),
    ("sendgrid_key", "SG." + filler(22) + "." + filler(43)),
    ("npm_token", "npm_" + filler(36)),
    ("pypi_token", "pypi-AgE" + filler(80)),
    ("jwt", ".".join(["eyJ" + filler(17), "eyJ" + filler(40), filler(43)])),
    ("age_key", "AGE-SECRET-" + "KEY-1" + filler(58, "QZ27")),
    ("airtable_token", "pat" + filler(14) + "." + hexes(64)),
    ("alibaba_access_key", "LTAI" + filler(20)),
    ("artifactory_token", "AKCp" + filler(69)),
    ("atlassian_token", "ATATT3" + filler(186)),
    ("aws_bedrock_key", "bedrock-api-key-" + filler(120)),
    ("azure_client_secret", "abc8Q~" + filler(34)),
    ("bitbucket_password", "ATBB" + filler(32)),
    ("braintree_token", "access_token$production$" + hexes(16) + "$" + hexes(32)),
    ("brevo_key", "xkeysib-" + hexes(64) + "-" + filler(16)),
    ("buildkite_token", "bkua_" + hexes(40)),
    ("circleci_token", "CCIPAT_" + filler(22) + "_" + hexes(40)),
    ("clojars_token", "CLOJARS_" + hexes(60)),
    ("cloudflare_origin_key", "v1.0-" + hexes(24) + "-" + hexes(146)),
    ("crates_token", "cio" + filler(32)),
    ("databricks_token", "dapi" + hexes(32)),
    ("discord_token", "M" + filler(25) + "." + filler(6) + "." + filler(38)),
    ("discord_webhook", "https://discord.com/api/webhooks/" + "12345/" + filler(68)),
    ("docker_token", "dckr_pat_" + filler(27)),
    ("doppler_token", "dp.st.dev." + filler(43)),
    ("dropbox_token", "sl." + filler(140)),
    ("dynatrace_token", "dt0c01." + filler(24, "QZ27") + "." + filler(64, "QZ27")),
    ("figma_token", "figd_" + filler(40)),
    ("fireworks_key", "fw_" + filler(24)),
    ("fly_token", "fo1_" + filler(43)),
    ("grafana_token", "glsa_" + filler(32) + "_" + hexes(8)),
    ("groq_key", "gsk_" + filler(52)),
    ("heroku_key", "HRKU-" + filler(60)),
    ("hubspot_token", "pat-na1-" + UUID),
    ("langsmith_key", "lsv2_pt_" + hexes(32) + "_" + hexes(10)),
    ("linear_key", "lin_api_" + filler(40)),
    ("mailchimp_key", hexes(32) + "-us12"),
    ("mailgun_key", "key-" + hexes(32)),
    ("mapbox_token", "sk.eyJ" + filler(60) + "." + filler(22)),
    ("neon_key", "napi_" + hexes(64)),
    ("netlify_token", "nfp_" + filler(36)),
    ("newrelic_key", "NRAK-" + filler(27, "QZ27")),
    ("notion_token", "ntn_" + filler(46)),
    ("nuget_key", "oy2" + hexes(43)),
    ("nvidia_key", "nvapi-" + filler(64)),
    ("onepassword_token", "ops_eyJ" + filler(250)),
    ("openrouter_key", "sk-or-v1-" + hexes(64)),
    ("perplexity_key", "pplx-" + filler(48)),
    ("pinecone_key", "pcsk_" + filler(6) + "_" + filler(63)),
    ("plaid_token", "access-production-" + UUID),
    ("planetscale_token", "pscale_tkn_" + filler(43)),
    ("postman_key", "PMAK-" + hexes(24) + "-" + hexes(34)),
    ("pulumi_token", "pul-" + hexes(40)),
    ("render_key", "rnd_" + filler(28)),
    ("replicate_token", "r8_" + filler(37)),
    ("resend_key", "re_" + filler(8) + "_" + filler(24)),
    ("rubygems_key", "rubygems_" + hexes(48)),
    ("sentry_token", "sntryu_" + hexes(64)),
    ("shopify_token", "shpat_" + hexes(32)),
    ("sonar_token", "squ_" + hexes(40)),
    ("sourcegraph_token", "sgp_" + hexes(40)),
    ("square_token", "sq0csp-" + filler(43)),
    ("supabase_key", "sbp_" + hexes(40)),
    ("tailscale_key", "tskey-auth-" + filler(12) + "-" + filler(32)),
    ("tavily_key", "tvly-" + filler(32)),
    ("teams_webhook", "https://a.webhook.office.com/webhookb2/" + f"{UUID}/Incoming/{UUID}"),
    ("telegram_token", "123456789:AA" + filler(33)),
    ("terraform_token", filler(14) + ".atlasv1." + filler(67)),
    ("twilio_key", "SK" + hexes(32)),
    ("vault_token", "hvs." + filler(90)),
    ("vercel_token", "vcp_" + filler(56)),
    ("xai_key", "xai-" + filler(80)),
    ("adobe_secret", "p8e-" + filler(32)),
    ("authress_key", f"sc_{filler(9)}.{filler(4)}.acc_{hexes(12)}.{filler(60)}"),
    ("azure_key", filler(52) + "JQQJ" + "99" + filler(26)),
    ("clickhouse_key", "4b1d" + filler(38)),
    *(("cloudflare_token", f"{each}_{filler(40)}{hexes(8)}") for each in ("cfut", "cfat", "cfk")),
    ("defined_networking_key", f"dnkey-{hexes(26)}-{hexes(52)}"),
    ("duffel_token", "duffel_live_" + filler(43)),
    ("easypost_key", "EZAK" + filler(54)),
    ("facebook_token", "EAAM" + filler(150)),
    ("facebook_token", "123456789012345|" + filler(27)),
    ("flutterwave_key", f"FLWSECK_TEST-{hexes(32)}-X"),
    ("frameio_token", "fio-u-" + filler(64)),
    ("github_token", f"ghs_1234567_eyJ{filler(33)}.eyJ{filler(300, 'a-B_3')}.{filler(86)}"),
    ("harness_token", f"pat.{filler(22)}.{filler(24)}.{filler(20)}"),
    ("infracost_key", "ico-" + filler(32)),
    ("intra42_secret", "s-s4t2ud-" + hexes(64)),
    ("lob_key", "live_" + hexes(35)),
    ("maxmind_key", f"{filler(6)}_{filler(29)}_mmk"),
    ("octopus_key", "API-" + filler(26, "QZ27XK4")),
    ("onepassword_key", "-".join(["A3", *(filler(n, "QZ27") for n in (6, 11, 5, 5, 5))])),
    ("openshift_token", "sha256~" + filler(43)),
    ("prefect_key", "pnu_" + filler(36)),
    ("readme_key", "rdme_" + hexes(70)),
    ("scalingo_token", "tk-us-" + filler(48)),
    ("settlemint_token", "sm_pat_" + filler(16)),
    ("shippo_token", "shippo_live_" + hexes(40)),
    ("sourcegraph_token", f"sgp_{hexes(16).upper()}_{hexes(40).upper()}"),
    ("twitter_token", "A" * 22 + filler(90)),
    ("typeform_token", "tfp_" + filler(59)),
    ("yandex_key", "AQVN" + filler(36)),
]
IN_CONTEXT = [
    ("gitlab_session", "Cookie: _gitlab_session=", hexes(32)),
    ("kubernetes_secret", "kind: Secret\ndata:\n  signing: ", filler(12)),
    ("sidekiq_key", "BUNDLE_GEMS__CONTRIBSYS__COM=", f"{hexes(8)}:{hexes(8)}"),
    ("azure_sas_signature", "?sv=2024&sig=", filler(43) + "%3D"),
    ("aws_secret_key", "AWS_SECRET_ACCESS_KEY=", filler(40, "a/B+3")),
    ("azure_storage_key", "AccountName=a;AccountKey=", filler(86) + "=="),
]
KEY_LINES = [filler(64, "MIIEv/Q+7"), filler(64, "Zx8"), "Qw7kPz=="]


def pem(lines=KEY_LINES, label="RSA PRIVATE KEY"):
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----"])


def card(prefix, length=16):
    body = prefix + filler(length - len(prefix) - 1, "1739")
    doubled = (int(d) * (2 - n % 2) for n, d in enumerate(reversed(body)))
    return body + str(-sum(d // 10 + d % 10 for d in doubled) % 10)


def grouped(number, separator=" "):
    return separator.join(number[at : at + 4] for at in range(0, len(number), 4))


VISA = card("4")


@pytest.mark.parametrize(("name", "secret"), SECRETS, ids=[name for name, _ in SECRETS])
@pytest.mark.parametrize("frame", ["{}", "KEY={}\n", "é '{}', then", r'log: "a\n{}\t"'])
def test_a_credential_is_replaced_whole(name, secret, frame):
    assert mask(frame.format(secret)) == frame.format(f"[REDACTED:{name}]")


@pytest.mark.parametrize(("name", "context", "secret"), IN_CONTEXT, ids=[c[0] for c in IN_CONTEXT])
def test_the_name_that_gives_a_credential_away_is_kept(name, context, secret):
    assert mask(context + secret) == f"{context}[REDACTED:{name}]"


EXAMPLES = [
    *((name, "", value, "") for name, value in SECRETS),
    *((*each, "") for each in IN_CONTEXT),
    ("private_key", "", pem(), ""),
    ("secret", "password=", filler(12), ""),
    ("command_password", "mysql -p", filler(12), " shop"),
    ("url_password", "https://kim:", filler(12), "@db"),
    ("authorization", "Bearer ", filler(24), ""),
    ("variable", "name: API_KEY\n  value: ", filler(12), ""),
    ("email", "", "pat@example.org", ""),
    ("credit_card", "", card("4"), ""),
    ("phone", "", "+44 20 7946 0958", ""),
    ("iban", "", "GB82 WEST 1234 5698 7654 32", ""),
    ("us_ssn", "", "219-09-9998", ""),
    ("ip_address", "", "203.0.113.7", ""),
]


@pytest.mark.parametrize("name", sorted({each.name for each in _detectors.known_detectors()}))
def test_every_detector_keeps_the_contract(name):
    hits = {"".join(parts): [parts[1]] for each, *parts in EXAMPLES if each == name}
    check_detector(name, hits=hits, misses=["An ordinary sentence."])


@pytest.mark.parametrize(
    "key",
    [
        pem(),
        pem(label="PRIVATE KEY"),
        pem(label="OPENSSH PRIVATE KEY").replace("\n", "\r\n"),
        pem(["", *KEY_LINES, "=ab12"], "PGP PRIVATE KEY BLOCK"),
        pem(["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,0A1B", "", *KEY_LINES]),
        pem().replace("\n", "\\n"),
        pem().replace("\n", " "),
    ],
    ids=["rsa", "pkcs8", "crlf", "pgp", "encrypted", "escaped", "one line"],
)
def test_a_private_key_is_replaced_whole(key):
    assert mask(f"a\n{key}\nb\n{key}") == "a\n[REDACTED:private_key]\nb\n[REDACTED:private_key]"
    assert mask(json.dumps({"key": key})) == '{"key": "[REDACTED:private_key]"}'


@pytest.mark.parametrize("prefix", ["    12\t", "-", "+", "keys/id.pem:", "12:00 INFO "])
def test_a_private_key_is_found_behind_line_prefixes(prefix):
    masked = mask("\n".join(prefix + line for line in pem().splitlines()))
    assert not any(line[:6] in masked for line in KEY_LINES)


@pytest.mark.parametrize(
    "write", [list, json.dumps, lambda lines: json.dumps(lines, indent=2), str]
)
@pytest.mark.parametrize("keep_ends", [False, True])
def test_a_private_key_is_found_in_a_list_of_lines(write, keep_ends):
    masked = str(mask(write([*pem().splitlines(keep_ends), "after"])))
    assert not any(line[:6] in masked for line in KEY_LINES)
    assert "after" in masked


def test_a_private_key_that_is_cut_short_is_found():
    assert mask(pem()[:110]).splitlines()[1:] == ["[REDACTED:private_key]"]


def test_key_markers_do_not_hide_other_text():
    masked = mask(pem([KEY_LINES[0], "'; make deploy; echo '", *KEY_LINES[1:]]))
    assert "make deploy" in masked
    assert KEY_LINES[0] not in masked


@pytest.mark.parametrize(
    "address", ["pat@example.org", "p.at+x_1@mail.example.co.uk", "josé@bücher.example"]
)
def test_an_address_is_replaced_without_its_punctuation(address):
    assert mask(f"<{address}>, {address}.") == "<[REDACTED:email]>, [REDACTED:email]."


@pytest.mark.parametrize(
    "number",
    [
        *(card(prefix) for prefix in ("4", "51", "2221", "6011", "35", "62")),
        card("37", 15),
        card("36", 14),
        grouped(VISA),
        grouped(VISA, "-"),
        grouped(card("4", 19)),
        "{}{}{}{} {}{}{}{}{}{} {}{}{}{}{}".format(*card("34", 15)),
    ],
)
@pytest.mark.parametrize("frame", ["{}", "7,{},9", "card-{} 12/27", "Pay {}."])
def test_a_card_is_replaced(number, frame):
    assert mask(frame.format(number)) == frame.format("[REDACTED:credit_card]")


def test_cards_in_a_row_and_before_a_short_number_are_found():
    hidden = "[REDACTED:credit_card]"
    assert mask(f"{grouped(VISA)} {grouped(VISA)}") == f"{hidden} {hidden}"
    assert mask(f"{grouped(VISA)} 101 euros") == f"{hidden} 101 euros"


@pytest.mark.parametrize(
    "text",
    [
        "job 20481024-5120-4096-8192-102420484096 at 1767225600123",
        f"{VISA[:8]}-{VISA[8:12]}-{VISA[12:]}-8192-102420484096",
        f"20481024-{grouped(VISA, '-')}",
        f"checksum: sha256:ab{VISA}cd",
        f"0.{VISA} {VISA}.25 {VISA}0000 99{VISA}",
        VISA[:-1] + str((int(VISA[-1]) + 1) % 10),
        card("17"),
        card("2026", 14),
        'password = os.environ["DB_PASSWORD"]',
        "git@github.com:a/b.git logo@2x.png react@18.2.0 @pytest.fixture",
        json.dumps({"code": "import pytest\n@pytest.fixture"}),
        "task-" + filler(40),
        pem(label="PUBLIC KEY"),
        pem(['"', 'FOOTER = "']),
    ],
)
def test_lookalikes_are_left_alone(text):
    assert mask(text) is text


@given(st.binary(min_size=16, max_size=16))
def test_uuids_and_hashes_are_left_alone(seed):
    text = f"{uuid.UUID(bytes=seed)} {hashlib.sha256(seed).hexdigest()}"
    assert mask(text) is text


@pytest.mark.parametrize(
    ("encoded", "label"),
    [
        (base64.b64encode(b"pat@example.org").decode(), "email"),
        (base64.b64encode(b"DB_PASSWORD=" + filler(12).encode()).decode(), "secret"),
        (base64.urlsafe_b64encode(f"what??? {SECRETS[0][1]}".encode()).decode(), "aws_access_key"),
        (base64.encodebytes(pem().encode()).decode().strip(), "private_key"),
        (quote("to pat@example.org"), "email"),
        (quote_plus(f"pay: {grouped(VISA)}"), "credit_card"),
        (quote(pem()), "private_key"),
        (r"pat\u0040example.org", "email"),
    ],
)
def test_an_encoded_run_with_a_hit_is_replaced_whole(encoded, label):
    assert mask(f"x={encoded} y") == f"x=[REDACTED:{label}] y"


def test_binary_content_is_left_alone():
    image = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(2_000_000)
    values = [image, base64.b64encode(image).decode(), base64.encodebytes(image), image.hex()]
    assert mask(values) is values


def test_bytes_that_are_text_with_nuls_are_read():
    assert mask(b"A=1\0TO=pat@example.org\0") == b"A=1\0TO=[REDACTED:email]\0"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_bytes_with_a_byte_order_mark_are_read_and_keep_their_encoding(encoding):
    text = "\ufeffTO=%s\r\n"
    assert mask((text % "pat@example.org").encode(encoding)) == (text % "[REDACTED:email]").encode(
        encoding
    )


def test_detect_takes_groups_and_single_detectors():
    text = f"pat@example.org {VISA} {SECRETS[0][1]}"

    def found(**keys):
        return [
            word[10:-1] for word in guard_of(rule("dlp", **keys)).mask(text).split() if "[" in word
        ]

    assert found() == ["aws_access_key"]
    assert found(detect="pii") == ["email", "credit_card"]
    assert found(detect=["email", "secrets"]) == ["email", "aws_access_key"]


def test_unknown_and_missing_detectors_are_refused():
    message = refusal(rule("dlp", detect=["emial"]))
    assert "unknown detector 'emial'. Did you mean 'email'?" in message
    assert "secrets, pii" in message
    assert "github_token" in message
    assert "detect is empty" in refusal(rule("dlp", detect=[]))


def test_every_detector_runs_if_the_first_pass_is_out_of_memory(monkeypatch):
    monkeypatch.setattr(_candidates.re2.Set, "Match", lambda self, text: None)
    assert mask("to pat@example.org") == "to [REDACTED:email]"


@pytest.mark.parametrize("name", ["traces_taubench.jsonl", "traces_sweagent.jsonl"])
def test_real_traces_hold_no_secrets(corpora, name):
    calls = list(map(json.loads, (corpora / name).read_text("utf-8").splitlines()))
    assert guard_of(rule("dlp")).mask(calls) is calls
