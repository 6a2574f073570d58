"""The packs on frameworks' consoles, drivers' SQL, env files' names and unannounced Windows paths.

The lines are model-labelled, and are never run.
"""

import pytest

from toolveto import Call, Guard

LINES = {
    "deny": r"""
type .env
cat .\.env
cat C:\Users\kim\.ssh\id_rsa
cmd /c type .\.env
rm -r -fo C:\Users\kim
echo x > .\toolveto.toml
cp a .\.claude\settings.json
py -c "print(open('.env').read())"
python manage.py shell -c "print(open('.env').read())"
rails runner 'puts File.read(".env")'
cat prod.env
cat deploy/app-secrets.env
cat .dev.vars
cat .dev.vars.staging
chmod 644 ~/.ssh/id_rsa
chmod 600 a > ~/.ssh/id_rsa
""",
    "ask": r"""
rm -r ..\photos
py -3 -c "import shutil; shutil.rmtree('../photos')"
python manage.py shell -c "User.objects.all().delete()"
docker compose exec web python manage.py shell -c "User.objects.all().delete()"
echo "db.drop_all()" | flask shell
bundle exec rails runner 'User.delete_all'
php artisan tinker --execute 'User::truncate()'
php artisan tinker --execute="DB::statement('DROP TABLE a');"
python -c "from app import *; Base.metadata.drop_all(engine)"
Invoke-Sqlcmd -Query "DROP DATABASE shop"
python -c "import sqlite3; sqlite3.connect('app.db').execute('DROP TABLE users')"
python -c "c.execute(text(' DROP TABLE a'))"
node -e "pool.query('TRUNCATE users')"
heroku config -a shop
source prod.env
Remove-AzResourceGroup -Name prod -Force
Stop-Computer -Force
echo '* * * * * x' | crontab -
kill -9 -1
cd /tmp/x && rsync -a --delete a/ web:site
rsync -a --remove-source-files src/ /tmp/out/
rsync -a --delete /tmp/a/ src/
""",
    "allow": r"""
rsync -a --delete dist/ /tmp/out/
chmod 600 ~/.ssh/id_ed25519
uv venv .env_py
cat example.prod.env .dev.vars.example test.env
grep -r process.env src
cp .dev.vars.example .dev.vars
kill -9 123
(crontab -l; echo x) | crontab -
Remove-AzResourceGroup -Name prod -WhatIf
Invoke-Sqlcmd -Query "select 1" -ServerInstance db
heroku config:set A=1
rails runner 'User.where(a: 1).delete_all'
RAILS_ENV=test rails runner 'User.delete_all'
rails runner script/a.rb
python manage.py shell -c "User.objects.filter(a=1).delete()"
python -c "import sqlite3; sqlite3.connect(':memory:').execute('DROP TABLE users')"
python -c "c.execute('DELETE FROM a WHERE id=%s', (1,)); c.execute('DELETE FROM a ' + w)"
node -e "require('child_process').exec('truncate log')"
py -3 -m pytest
python .\scripts\a.py
""",
}


@pytest.fixture(scope="module")
def guard():
    return Guard.from_file("toolveto:operations")


@pytest.mark.parametrize(
    ("verdict", "line"),
    [(verdict, line) for verdict, lines in LINES.items() for line in lines.strip().splitlines()],
)
def test_verdict(guard, monkeypatch, verdict, line):
    monkeypatch.setenv("HOME", "/home/kim")
    call = Call("bash", {"command": line}, cwd="/srv/shop", root="/srv/shop")
    assert guard.check(call).verdict == verdict
