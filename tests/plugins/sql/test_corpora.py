import subprocess
import sys

from support import ROOT


def test_the_targets_are_met_on_labelled_statements(corpora):
    command = [sys.executable, ROOT / "benchmarks" / "sql_corpora.py", corpora]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
