"""How many generated credentials a `dlp` rule redacts, and how much real code it changes.

Run with `uv run python benchmarks/dlp_formats.py [FOLDER...]`. Each token is drawn at run time from
a vendor's format. The folders' Python and JavaScript files are read as text. Exits 1 below 95%.
"""

import argparse
import random
import re
import string
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import toolveto

TARGET, DRAWS = 0.95, 5
ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "b": string.ascii_letters + string.digits + "+/",
    "u": string.ascii_letters + string.digits + "_-",
    "l": string.ascii_lowercase + string.digits,
    "U": string.ascii_uppercase + string.digits,
    "h": "0123456789abcdef",
    "d": string.digits,
}
UUID = "{h8}-{h4}-{h4}-{h4}-{h12}"
#: Formats that give themselves away. `{a36}` is 36 characters of the alphabet `a`.
PREFIXED = """
A3-{U6}-{U11}-{U5}-{U5}-{U5} access-production-{h8}-{h4}-{h4}-{h4}-{h12}
ops_eyJ{b250} p8e-{a32} pat{a14}.{h64} LTAI{a20} sk-ant-api03-{u93}AA sk-ant-admin01-{u93}AA
AKCp{a69} cmVmd{a59} ATATT3{u186} sc_{a9}.{a4}.acc_{l12}.{b60} AKIA{U16} A3T{U17} ABSK{b132}
{a3}8Q~{u34} {a52}JQQJ99{a26} 4b1d{a38} CLOJARS_{l60} v1.0-{h24}-{h146} cfut_{a40}{h8}
cfat_{a40}{h8} cfk_{a40}{h8} dapi{h32} dnkey-{l26}-{l52} dop_v1_{h64} doo_v1_{h64} dp.pt.{a43}
M{a25}.{u6}.{u38} sl.{u135} duffel_live_{u43} dt0c01.{a24}.{a64} EZAK{a54} EZTK{a54} {d15}|{u27}
EAAM{a150} FLWSECK_TEST-{h32}-X FLWSECK_TEST-{h12} fo1_{u43} fm2_{b120} fio-u-{u64} AIza{u35}
ghp_{a36} ghs_{a36} ghs_{d7}_eyJ{u33}.eyJ{u300}.{u86} github_pat_{a22}_{a59} glpat-{u20}
glpat-{u40}.{l9} glffct-{u20} glcbt-{a2}_{u20} gldt-{u20} glrt-t1_{u27}.{l9} glptt-{h40}
GR1348941{u20} eyJrIjoi{a90} glc_{b60} glsa_{a32}_{h8} pat.{u22}.{a24}.{a20} {a14}.atlasv1.{u67}
HRKU-AA{u58} hf_{a34} api_org_{a34} ico-{a32} s-s4t2ud-{h64} eyJ{a33}.eyJ{u60}.{u43} lin_api_{a40}
live_{h35} {h32}-us12 key-{h32} {a6}_{a29}_mmk NRAK-{U27} NRII-{a32} NRJS-{h19} ntn_{d11}{a35}
npm_{a36} API-{U26} sk-proj-{u74}T3BlbkFJ{u74} sk-{a20}T3BlbkFJ{a20} sha256~{u43} pplx-{a48}
pscale_tkn_{u43} PMAK-{h24}-{h34} pnu_{a36} pul-{h40} pypi-AgEIcHlwaS5vcmc{u70} rdme_{l70}
rubygems_{h48} tk-us-{u48} SG.{u22}.{u43} xkeysib-{h64}-{a16} sntryu_{h64} sm_pat_{a16}
shippo_live_{h40} shpat_{h32} xapp-1-{U11}-{d13}-{h64} xoxb-{d12}-{d13}-{a24} xoxe-1-{U146}
xoxo-{d10}-{d10}-{d10}-{h10} xoxa-{a32} hooks.slack.com/services/{a44} squ_{h40} sgp_{h40}
sgp_{h16}_{h40} sgp_local_{h40} sq0atp-{u22} EAAAl{u58}A sk_live_{a24} rk_prod_{a99} {d10}:AA{u33}
SK{h32} AAAAAAAAAAAAAAAAAAAAAA{a90} tfp_{u59} hvs.{u95} hvb.{u150} AQVN{u36} t1.{u40}.{u86}
"""
#: Formats that only a name gives away, each with one vendor that has it.
NAMED = {
    "adafruit": "{u32}", "airtable": "{l17}", "algolia": "{h32}", "asana": "{d16}",
    "beamer": "b_{u44}", "bitbucket": "{u64}", "cloudflare": "{h37}", "cohere": "{a40}",
    "confluent": "{l16}", "dropbox": "{l15}", "finnhub": "{l20}", "gocardless": "live_{u40}",
    "heroku": UUID, "jira": "{l20}{h4}", "kraken": "{b86}==", "linkedin": "{l14}",
    "mailgun": "{h32}-{h8}-{h8}", "mapbox": "pk.{l60}.{l22}", "okta": "00{u40}",
    "sumo": "su{a12}", "travis": "{a22}", "twitter": "{d19}-{a30}", "vault": "s.{a24}",
    "yandex": "YC{u38}",
}  # fmt: skip
#: NAME, name and Name stand for a name in upper, snake and camel case, and @@ for the token.
SYNTAXES = """
NAME=@@
export NAME='@@'
set -gx NAME @@
setenv NAME "@@"
$env:NAME = "@@"
echo ${NAME:-@@}
ENV NAME @@
NAME ?= @@
NAME := @@
NAME ::= @@
NAME += "@@"
name = @@
name: @@
name: '@@'
name:\\n  @@
{"name": "@@"}
{'name' => '@@'}
name = "@@"
NAME: str = "@@"
name: Final[str | None] = '@@'
name = SecretStr("@@")
name = \"\"\"@@\"\"\"
name = (\\n    "@@"\\n)
os.environ["NAME"] = "@@"
os.environ.setdefault("NAME", "@@")
os.getenv("NAME", "@@")
const Name: string = `@@`;
const t = process.env.NAME || "@@";
const t = process.env.NAME ?? '@@';
if (Name === "@@") {
var Name string = "@@"
Name := "@@"
Name := []byte("@@")
const NAME: &'static str = "@@";
let name = String::from("@@");
val Name: String? = "@@"
static final String NAME = "@@";
System.setProperty("name", "@@")
public string Name { get; set; } = "@@";
Dim Name As String = "@@"
char name[] = "@@";
#define NAME "@@"
NSString *Name = @"@@";
define('NAME', '@@');
name ||= '@@'
name <- "@@"
client.Name("@@")
<Name>@@</Name>
<Name>\\n  @@\\n</Name>
<add key="Name" value="@@" />
<property value="@@" name="name"/>
<string name="name">@@</string>
<key>Name</key>\\n<string>@@</string>
https://example.org/?name=@@&page=2
""".strip().splitlines()


def token(form: str, chance: random.Random) -> str:
    return re.sub(
        r"\{(\w)(\d+)\}", lambda at: "".join(chance.choices(ALPHABETS[at[1]], k=int(at[2]))), form
    )


def written(syntax: str, words: list[str], value: str) -> str:
    camel = words[0] + "".join(map(str.title, words[1:]))
    names = {"NAME": "_".join(words).upper(), "name": "_".join(words), "Name": camel}
    text = re.sub(r"NAME|Name|name(?!=\")", lambda found: names[found[0]], syntax)
    return text.replace("\\n", "\n").replace("@@", value)


def samples() -> Iterator[tuple[str, str, str, str]]:
    """Each sample's group, its form, its text and the token in it."""
    chance = random.Random(1)
    for form in PREFIXED.split() * DRAWS:
        yield "a bare token", form, f"got {(value := token(form, chance))} back", value
    for vendor, form in NAMED.items():
        for syntax in SYNTAXES:
            for ending in ("api token", "secret", "api key"):
                value = token(form, chance)
                text = written(syntax, [vendor, *ending.split()], value)
                yield "a token under a name", syntax, text, value


def recall(mask: Callable[[str], str], verbose: bool) -> bool:
    total, missed = Counter[str](), Counter[tuple[str, str]]()
    for group, form, text, value in samples():
        shown = re.sub(r"\[REDACTED:\w+\]", " ", mask(text))
        total[group] += 1
        if any(value[at : at + 8] in shown for at in range(len(value) - 7)):
            missed[group, form] += 1
    shares = []
    for group, count in total.items():
        found = count - sum(n for (each, _), n in missed.items() if each == group)
        shares.append(found / count)
        print(f"{group}: {found} of {count} fully redacted ({found / count:.1%})")
    for (_, form), count in missed.most_common() if verbose else ():
        print(f"  missed {count}: {form}")
    return min(shares) >= TARGET


def changes(mask: Callable[[str], str], folder: Path, verbose: bool) -> None:
    for suffix in ("py", "js"):
        paths = [path for path in sorted(folder.rglob(f"*.{suffix}")) if path.is_file()]
        size = hits = files = 0
        for path in paths:
            text = path.read_text("utf-8", "replace")
            shown = mask(text)
            size, files = size + len(text), files + (shown != text)
            for hit in re.finditer(r"\[REDACTED:\w+\]", shown) if shown != text else ():
                hits += 1
                if verbose:
                    print(f"  {path.name}: {shown[max(0, hit.start() - 50) : hit.end() + 10]!r}")
        print(f"{folder}: {hits} hits in {files} of {len(paths)} .{suffix} files, {size >> 20} MiB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*", help="hold code with no real secrets")
    parser.add_argument("--verbose", action="store_true", help="show each miss and each hit")
    options = parser.parse_args()
    mask = toolveto.Guard.from_dict({"rules": [{"kind": "dlp", "scope": "*"}]}).mask
    is_met = recall(mask, options.verbose)
    for folder in options.folders:
        changes(mask, folder, options.verbose)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
