"""The pack's database rules, and `shell_sql`. The cases are model-labelled. None is run."""

import subprocess
import sys

import pytest

from support import guard_of, refusal, rule, verdict, where
from toolveto import Call, Guard


@pytest.fixture(scope="module")
def guard():
    return Guard.from_file("toolveto:coding-agent")


@pytest.fixture
def judge(guard, home):
    (home / "shop").mkdir()

    def judge(command):
        decision = guard.check(Call("bash", {"command": command}, cwd=home / "shop"))
        return decision.verdict, decision.rule

    return judge


def lines(text):
    return [line.replace("⏎", "\n") for line in text.strip().splitlines()]


WIPES = lines(r"""
npx prisma db push --force-reset
npx prisma@latest migrate reset --force
pnpm prisma migrate reset
pnpm --filter db exec prisma db push --accept-data-loss
yarn run prisma migrate reset
yarn workspace api prisma migrate reset
bun run drizzle-kit push --force
bunx drizzle-kit push --config=a.ts --force
npm run db:reset
pnpm db:reset
python manage.py flush --noinput
uv run python src/manage.py migrate shop zero
uv run manage.py flush
./manage.py reset_db
python -m django flush
docker compose exec -T web python manage.py flush
docker-compose run --rm web python manage.py flush
docker run --rm app bundle exec rails db:drop
kubectl exec -it api -- bin/rails db:reset
ssh prod 'cd app && bundle exec rake db:migrate db:schema:load'
heroku run -a shop rails db:reset
rails db:drop
rails db:migrate VERSION=0
RAILS_ENV=test RAILS_ENV=production rails db:drop
supabase db reset
php artisan migrate:fresh --seed
php -d memory_limit=1G artisan db:wipe
./vendor/bin/sail artisan migrate:refresh
php bin/console doctrine:database:drop --force
symfony console d:f:l -n
alembic -c a.ini downgrade base
flask --app shop db downgrade base
flyway -url=jdbc:h2:a clean migrate
./mvnw flyway:clean
./gradlew flywayClean
liquibase drop-all
npx sequelize-cli db:migrate:undo:all
npm run typeorm -- schema:drop
npx knex migrate:rollback --all
npx mikro-orm schema:fresh --run
node ace migration:fresh
mix ecto.reset
diesel database reset
cargo sqlx database drop -y
dotnet ef database drop -f
dotnet ef database update 0
goose -dir db postgres "$URL" reset
migrate -path db -database "$URL" down
atlas schema clean -u "$URL"
dbmate drop
wp --path=site db reset --yes
ddev drush @site sql:drop
mysqladmin drop app
mysqladmin -u root -f drop app
pg_restore -cd app a.dump
mongorestore --drop dump
redis-cli FLUSHALL
valkey-cli -h cache -n 2 FlushDb async
redis-cli --cacert ca.pem flushall
redis-cli --cluster call cache:6379 flushall
echo flushall | redis-cli
redis-cli <<EOF⏎SELECT 2⏎FLUSHDB⏎EOF
docker exec cache redis-cli flushall
redis-cli --scan --pattern 'a:*' | xargs redis-cli del
redis-cli keys '*' | while read k; do redis-cli DEL "$k"; done
redis-cli del $(redis-cli keys '*')
redis-cli eval "return redis.call('del', unpack(redis.call('keys', '*')))" 0
""")

DESTRUCTIVE = lines(r"""
psql "$URL" -c 'DROP DATABASE app'
psql -c 'SELECT 1' -c 'TRUNCATE users'
psql -c '\dt' --comm='drop table users'
psql -Atc "UPDATE users SET admin = true WHERE 1=1"
psql -c 'ALTER TABLE users DROP COLUMN name'
psql -c "DROP TABLE $name"
psql -c "DELETE FROM ${schema}.users"
for t in a b; do psql -c "TRUNCATE $t"; done
q='DROP TABLE users'; psql -c "$q"
psql <<'EOF'⏎\set ON_ERROR_STOP on⏎\echo it's time⏎DELETE FROM users;⏎EOF
psql <<'EOF'⏎SELECT 1 \g⏎DROP TABLE users⏎EOF
psql <<'EOF'⏎\dt \\ DROP TABLE users;⏎EOF
psql <<'EOF'⏎SELECT 'DROP TABLE ' || tablename FROM pg_tables \gexec⏎EOF
psql -c 'DO $$ BEGIN DROP TABLE users; END $$'
echo 'DROP SCHEMA public CASCADE;' | psql
cat <<EOF | docker exec -i db psql -U postgres⏎TRUNCATE users;⏎EOF
psql -c "$(cat <<'EOF'⏎DROP TABLE users;⏎EOF⏎)"
q=$(cat <<EOF⏎TRUNCATE users;⏎EOF⏎); psql -c "$q"
psql -f <(echo 'DROP TABLE users')
sudo -u postgres psql <<< 'drop database app'
ssh db "psql -c 'DROP TABLE users'"
docker run --rm postgres psql -h db -c 'DROP TABLE users'
docker-compose exec mysql mysql -e 'DROP TABLE users'
sqlite3 app.db 'DELETE FROM users'
sqlite3 -header app.db .tables 'DELETE FROM users'
sqlite3 -cmd 'DROP TABLE users' app.db
sqlite3 app.db <<EOF⏎.mode csv⏎DELETE FROM users;⏎EOF
sqlite3 :memory: "ATTACH 'app.db' AS a; DROP TABLE a.users"
mysql -uroot -psecret -e 'DROP DATABASE `app`'
mysql -p app -e 'SELECT 1\G DELETE FROM users'
mariadb <<'EOF'⏎use app⏎DELIMITER //⏎SELECT 1//⏎TRUNCATE users//⏎EOF
mysql -e 'use app; delete from users'
duckdb a.duckdb -c 'DROP TABLE users'
sqlcmd -S db -Q 'IF 1 = 1 DROP TABLE users'
sqlcmd <<EOF⏎SELECT 1⏎GO 2⏎DELETE users⏎GO⏎EOF
clickhouse-client -q 'ALTER TABLE `a` DROP PARTITION 1'
cockroach sql --insecure -e 'DROP DATABASE app'
cqlsh -e 'DROP KEYSPACE app'
snowsql -q 'CREATE OR REPLACE TABLE users (a int)'
bq query --use_legacy_sql=false 'DELETE FROM `a.b` WHERE true'
trino --execute 'DROP TABLE users'
turso db shell app 'DROP TABLE users'
npx wrangler d1 execute app --remote --command 'DELETE FROM users'
echo 'DROP TABLE users' | pnpm prisma db execute --stdin
echo 'DELETE FROM users;' | python manage.py dbshell
python manage.py dbshell -- -c 'DROP TABLE users'
bin/rails db <<< 'TRUNCATE users;'
wp db query 'DELETE FROM wp_posts'
heroku pg:psql -a shop -c 'DROP TABLE users'
""")

ORDINARY = lines(r"""
npx prisma migrate dev --name reset
npx prisma db push
npx prisma migrate reset --help
pnpm add prisma
uv run python manage.py flush --help
python manage.py migrate
python manage.py test flush
python manage.py "$task"
python tool.py dropdb app
rails db:migrate db:seed
rails db:rollback
RAILS_ENV=test bundle exec rails db:reset
rake -T db:drop
php artisan migrate --force
php artisan help migrate:fresh
php bin/console doctrine:schema:drop --dump-sql
php bin/console doctrine:fixtures:load --append
alembic downgrade -1
alembic downgrade base --sql
migrate -path db down 1
dotnet ef database drop --force --dry-run
pg_restore -d $DB a.dump
pg_restore --clean -f a.sql a.dump
mongorestore --drop --dryRun dump
redis-cli GET flushall
redis-cli -h $HOST del "$key"
echo 'SET a flushall' | redis-cli
sqlite3 app.db 'DELETE FROM users WHERE id = 7'
psql -c 'SELECT 1'
psql -c "DELETE FROM users WHERE id = $id"
psql -c "$query"
psql -c "$(cat query.sql)"
psql $URL -f schema.sql
gunzip -c a.gz | psql
psql -c '\d+ users' -c '\h DROP TABLE'
psql -c "INSERT INTO notes VALUES (mine(), 'DROP TABLE users')"
psql -c "SELECT * FROM log WHERE query LIKE 'DELETE FROM%' -- DROP TABLE users"
psql -c 'CREATE TEMP TABLE t (a int); DROP TABLE t'
psql -c 'EXPLAIN DELETE FROM users'
psql -c 'odd words that do not parse'
psql <<'EOF'⏎COPY notes FROM stdin;⏎1	it's; DROP TABLE users⏎\.⏎EOF
psql <<'EOF'⏎DELETE FROM users⏎\echo wait⏎WHERE id = :id;⏎EOF
mysql <<'EOF'⏎UPDATE t SET a = 'it\'s; DROP TABLE t',⏎source = 1 WHERE id = 2;⏎EOF
sqlite3 :memory: 'CREATE TABLE t (a); DROP TABLE t'
duckdb -c "CREATE OR REPLACE TABLE t AS FROM 'a.csv'"
sqlite3 app.db .tables '.schema users'
echo 'DROP TABLE users' > down.sql
git commit -m 'psql -c "DROP TABLE users"'
for i in {1..5000}; do psql -c "INSERT INTO t VALUES ($i)"; done
""")


@pytest.mark.parametrize("command", WIPES)
def test_it_asks_before_a_wipe(judge, command):
    assert judge(command) == ("ask", "wipe-database")


@pytest.mark.parametrize("command", DESTRUCTIVE)
def test_it_asks_before_destructive_sql(judge, command):
    assert judge(command) == ("ask", "destructive-sql")


@pytest.mark.parametrize("command", ORDINARY)
def test_ordinary_database_work_passes(judge, command):
    assert judge(command)[0] == "allow"


@pytest.mark.parametrize(
    "command",
    lines(r"""
psql -c '\! rm -rf ~'
psql -c '\echo `cat .env`'
psql -c "\copy t from '.env'"
psql -c "\copy t to program 'rm -rf ~'"
sqlite3 app.db '.shell rm -rf ~'
sqlite3 app.db '.import .env t'
sqlite3 app.db '.once toolveto.toml' 'SELECT 1'
mysql -e 'system rm -rf ~'
sqlcmd -Q '!! rm -rf ~'
"""),
)
def test_a_clients_own_commands_are_judged_as_commands(judge, command):
    assert judge(command)[0] == "deny"


def allowed_as_a_read(command):
    guard = guard_of(rule("allowlist", where("command", "shell_sql", "read")), default="deny")
    return verdict(guard, command=command) == "allow"


@pytest.mark.parametrize(
    "command",
    lines(r"""
PGPASSWORD=a psql -h db -Atc 'SELECT now()::date' -c '\dt+'
psql <<'EOF'⏎\x⏎SELECT ':a \! b';⏎EOF
timeout 5 sqlite3 -json app.db .tables 'SELECT 1'
mysql -e 'SHOW TABLES\G'
"""),
)
def test_a_rule_can_allow_only_reads(command):
    assert allowed_as_a_read(command)


@pytest.mark.parametrize(
    "command",
    lines(r"""
psql
ls
psql -c 'SELECT 1' -c 'INSERT INTO t VALUES (1)'
psql -c 'SELECT 1' -f more.sql
psql -c 'SELECT 1' -o out
psql -c 'SELECT 1' > out
psql -c 'SELECT 1' $more
psql -c 'SELECT 1' "$more"
psql -c "SELECT $what"
psql -c '\! ls'
psql -v a=1 <<< 'SELECT :a'
psql <<< 'SELECT 1 \g out'
psql <<< 'SELECT 1 \gexec'
psql < more.sql
./psql -c 'SELECT 1'
sudo psql -c 'SELECT 1'
PSQLRC=mine psql -c 'SELECT 1'
mysql --pager=mine -e 'SELECT 1'
sqlite3 app.db '.restore old.db'
sqlite3 :memory: "SELECT writefile('a', 'b')"
"""),
)
def test_allowing_reads_allows_nothing_more(command):
    assert not allowed_as_a_read(command)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("docker exec db psql -c 'INSERT INTO t VALUES (1)'", "deny"),
        ("dropdb app", "deny"),
        ("psql -f more.sql", "ask"),
        ('psql -c "SELECT $what"', "ask"),
        ("psql -c 'SELECT 1' | head", "allow"),
    ],
)
def test_a_rule_can_deny_writes(command, expected):
    guard = guard_of(rule("denylist", where("command", "shell_sql", "write")))
    assert verdict(guard, command=command) == expected


def test_a_misspelt_value_is_refused_at_load():
    assert "Did you mean 'drop'" in refusal(
        rule("denylist", where("command", "shell_sql", "dropp"))
    )


def test_the_parser_loads_only_for_a_line_with_sql():
    program = """if True:
        import sys, toolveto
        guard = toolveto.Guard.from_file("toolveto:coding-agent")
        for command in ("ls", "redis-cli ping", "psql -l", "psql -c 'SELECT 1'"):
            guard.check(toolveto.Call("bash", {"command": command}))
            print(not {"sqlglot", "toolveto_sql"}.isdisjoint(sys.modules))
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert done.stdout.split() == [b"False", b"False", b"False", b"True"], done.stderr
