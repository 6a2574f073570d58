"""Generated lines are parsed by real PowerShell, which runs none of them."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from toolveto_shell._bash.lexer import Unreadable
from toolveto_shell._windows.syntax import parse
from toolveto_shell._windows.translation import Parameter, tables

CACHED = Path(__file__).parents[3] / ".cache/pwsh/bin"
PWSH = shutil.which("pwsh", path=CACHED) or shutil.which("pwsh")

pytestmark = pytest.mark.skipif(not PWSH, reason="it needs pwsh, which .ci/pwsh installs")

# For each line: whether it parses, and each command's words, with ? for a computed one.
PARSE = """
using namespace System.Management.Automation.Language
$results = foreach ($line in [Console]::In.ReadToEnd() | ConvertFrom-Json) {
  $errors = $null
  $tree = [Parser]::ParseInput($line, [ref]$null, [ref]$errors)
  $commands = @(foreach ($command in $tree.FindAll({ $args[0] -is [CommandAst] }, $true)) {
    $words = foreach ($each in $command.CommandElements) {
      if ($each -is [StringConstantExpressionAst]) { $each.Value }
      elseif ($each -is [CommandParameterAst]) { '-' + $each.ParameterName }
      else { '?' }
    }
    , @($words)
  })
  @{ valid = -not $errors; commands = @($commands) }
}
ConvertTo-Json @($results) -Depth 5 -Compress -EscapeHandling EscapeNonAscii
"""
DESCRIBE = """
$found = @{}
foreach ($command in Get-Command ([Console]::In.ReadToEnd() | ConvertFrom-Json) -ea Ignore) {
  if ($command.CommandType -eq 'Alias') { $found[$command.Name] = $command.Definition }
  elseif ($command.CommandType -eq 'Cmdlet') {
    $switches = @{}
    foreach ($each in $command.Parameters.Values) {
      foreach ($name in @($each.Name) + $each.Aliases) { $switches[$name] = $each.SwitchParameter }
    }
    $found[$command.Name] = $switches
  }
}
ConvertTo-Json $found -Compress
"""

# § stands for a script, ¶ for a pipeline, © for a command, ¤ for an argument and € for a value.
TEMPLATES = {
    "§": [
        "¶", "¶; §", "¶\n§", "¶ && ¶", "¶ || ¶", "$a = ¶", "[int]$a += €", "$a, $b = €, €",
        "if (¶) { § } elseif (€) { § }\nelse { § }", "foreach ($a in ¶) { § }", "return ¶",
        "while (¶) { § }", "do { § } until (€)", "for ($i = €; €; $i++) { § }", "¶ # '\n§",
        "try { § } catch [IO.IOException], [Exception] { § } finally { § }", "<# ' #> §",
        "function f($a = €) { § }", "switch -Regex (€) { a { § } 'b' { § } default { § } }",
        "function g { [CmdletBinding()] param([Parameter(Position=0)][string[]]$a) § }",
    ],
    "¶": ["©", "©", "© | ©", "€ | ©", "© |\n ©", "€", "€ -eq €", "€ + €", "-not €", "€ ?? €"],
    "©": [
        "alpha", "alpha ¤", "Get-Beta ¤ ¤", "al`pha ¤", "& 'a b' ¤", "& { § }", ". .\\a.ps1 ¤",
        "./a ¤", "7z ¤", "alpha ¤ `\n ¤", "alpha ¤ 2>&1", "alpha > a ¤", "alpha ¤ *>> $null",
        "% { § }", "C:\\a\\b.exe ¤",
    ],
    "¤": [
        "a", "-a", "-Ab:€", "--a=b", "-a.b", "a\\b\\", "~\\a", "*.a", "a#b", "a'b c'd", 'a"b c"',
        "a` b", "a`;b", "$a\\b", "a$(§)b", "a,b", "€", "€", "€, €", "@a", "a>b", "\u2013a", "/s",
        "a..b", "[a]", "%a%", "a=b", "-",
    ],
    "€": [
        "'a'", "'a''; b'", '"a""; b"', '"a`"; b"', '"a $(§) b"', "\u2018a; b\u2019", "$a",
        "\u201ca; b\u201d", "${a b}", "$env:A", "(¶)", "$(§)", "@(§)", "{ § }", "$a.b", "$a[€]",
        "@{ a = ¶; 'b' = € }", "$a.b(€, €)", "([a]::b(€))", "@'\n'; $(a)\n'@", '@"\n"; $(©)\n"@',
        "(1..3)", "([string]€)", "$a.Where{ § }",
    ],
}  # fmt: skip
NOISE = [*"'\"`$(){}[]@#;|&,.<>-=: \n\r\t\u00a0\u2028?!+*1", "<#", "#>", "$(", "--%", " beta "]


def generated(chance, mark="§", depth=4):
    choices = TEMPLATES[mark]
    template = chance.choice(choices) if depth > 0 else choices[0]
    return "".join(generated(chance, c, depth - 1) if c in TEMPLATES else c for c in template)


def mutated(chance, line):
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(line) + 1)
        line = line[:at] + chance.choice(["", *NOISE]) + line[at + chance.randint(0, 1) :]
    return line


def ask_pwsh(script, given, home):
    (home / "script.ps1").write_text(script)
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    done = subprocess.run(
        [PWSH, "-NoProfile", "-NonInteractive", "-File", home / "script.ps1"],
        input=json.dumps(given),
        env={**os.environ, **quiet, "HOME": str(home)},
        capture_output=True,
        text=True,
        timeout=300,
        check=True,
    )
    return json.loads(done.stdout)


def word_of(node):
    if node.kind == "parameter":
        return f"-{node.text}"
    if node.kind == "string" and all(part.kind == "text" for part in node.parts):
        return "".join(part.text for part in node.parts)
    return node.text if node.kind == "text" else "?"


def commands_in(nodes):
    for node in nodes:
        if node.kind == "command":
            yield [
                word_of(each) for each in node.parts if each.kind not in ("operator", "redirect")
            ]
        yield from commands_in(node.parts)


def test_ordinary_lines_have_the_same_commands_and_words(tmp_path):
    chance = random.Random(1)
    lines = [generated(chance, depth=chance.randint(3, 6)) for _ in range(1500)]
    results = zip(lines, ask_pwsh(PARSE, lines, tmp_path), strict=True)
    valid = [(line, theirs["commands"]) for line, theirs in results if theirs["valid"]]
    assert len(valid) > 1200
    for line, theirs in valid:
        assert sorted(commands_in(parse(line))) == sorted(theirs), line


def test_a_damaged_line_is_refused_or_shows_every_command(tmp_path):
    chance = random.Random(2)
    lines = [mutated(chance, generated(chance)) for _ in range(6000)]
    compared = 0
    for line, theirs in zip(lines, ask_pwsh(PARSE, lines, tmp_path), strict=True):
        try:
            ours = [words[0] for words in commands_in(parse(line))]
        except Unreadable:
            continue
        if theirs["valid"]:
            compared += 1
            missed = [words[0] for words in theirs["commands"] if words[0] not in ours]
            # A name that toolveto takes for computed makes the line opaque.
            assert not missed or "?" in ours, line
    assert compared > 1500


def test_the_tables_agree_with_the_cmdlets(tmp_path):
    cmdlets = tables().cmdlets
    aliases = {alias: name for name, each in cmdlets.items() for alias in each.aliases}
    theirs = ask_pwsh(DESCRIBE, [*cmdlets, *(each for each in aliases if each != "?")], tmp_path)
    compared = 0
    for name, described in theirs.items():
        if isinstance(described, str):
            assert aliases[name] == described
            continue
        shared = tables().provider if cmdlets[name].provider else ()
        for each in map(Parameter.parse, (*tables().common, *shared, *cmdlets[name].parameters)):
            for spelling in described.keys() & set(each.names):
                compared += 1
                assert described[spelling] == (each.role is None), (name, spelling)
    assert compared > 1000
