"""No PowerShell or cmd text faults the guard, or hides a forbidden command that comes before it."""

import base64

from fuzz.judging import text_of

from support import guard_of, rule, where
from toolveto import Call

SEEDS = [
    rb"gci ~\a -Rec -Filter *.b | ? { $_.c -gt 1MB } | % { ri $_.FullName -Force:$true } 2>$null",
    b"$a = 'b', \"c$env:TEMP`n$(ls)\"; foreach ($d in $a) { & git $d @e } # f",
    b"if (Test-Path a) { cd a } else { [IO.File]::Delete((Join-Path $PWD b)) }; exit $LASTEXITCODE",
    b"function f([int]$a = 1) { try { iex 'ls' } catch [b] { $a++ } }; @{ a = 1 }['a'].b()",
    b'@"\n$(pwd)\n"@ | sc a; switch -Regex ($a) { b { ni c -Type Junction -Value d } }',
    rb"saps cmd '/c', 'rd /s a' -WorkingDirectory b; pwsh -nop -ec bABzAA==; cmd --% /c dir %A%",
    rb'@if not exist "a b" (md a ^& b) else rd/s/q %TEMP%\a,b 2>nul && start "" /d a b',
    rb"for /f %a in ('dir /b ^| findstr /c:a') do call del %~fa & set a=b || robocopy a b /mir",
]
WORDS = [
    *rb"""$( ${ @( @{ @' '@ @" "@ <# #> ` ' " ; && || | & > ( ) { } [ ] :: , . = % ^ --%""".split(),
    *(b"%s " % word for word in b"rm -Recurse ls iex cmd /c pwsh -c cd if for do else".split()),
]
FINDINGS = {}

_NO_RM = guard_of(rule("denylist", where("command", "shell", "rm -r")))
_ONLY_LS = guard_of(rule("allowlist", where("command", "shell", ["ls", "echo"])), default="deny")
_PACK = guard_of(include=["toolveto:coding-agent"])


def _judge(guard, line, shell):
    decision = guard.check(Call("bash", {"command": line}, cwd="/srv/a", context={"shell": shell}))
    assert not decision.failed, decision.reason
    return decision.verdict


def check(data):
    line = text_of(data)
    for shell, forbidden in (
        ("cmd", r"rd /s C:\ "),
        ("bash", "ri -r ~"),
        ("powershell", "ri -r ~"),
    ):
        verdict = _judge(_NO_RM, line, shell)
        if _judge(_ONLY_LS, line, shell) == "allow":
            assert verdict == "allow", "permitted as harmless, but restricted"
        assert _judge(_PACK, f"{forbidden}\n{line}", shell) != "allow"
    if verdict == "deny":
        encoded = base64.b64encode(line.encode("utf-16-le", "replace")).decode()
        assert _judge(_NO_RM, f"pwsh -ec {encoded}", "bash") != "allow"
