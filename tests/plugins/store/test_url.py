"""The URLs that name a database."""

import pytest

from toolveto_store.databases import parse_url


@pytest.mark.parametrize(
    ("url", "parameters"),
    [
        ("postgresql://", ""),
        (
            "postgres://u:p%40/ss@db:6432/a%2Fb",
            "user=u password=p@/ss host=db port=6432 dbname=a/b",
        ),
        (
            "postgresql://u@azure:p@db?sslmode=require",
            "user=u@azure password=p host=db sslmode=require",
        ),
        ("postgresql://[::1]:1,b/x", "host=::1,b port=1,5432 dbname=x"),
        ("postgresql:///x?host=a:1&host=b:2", "host=a,b port=1,2 dbname=x"),
        ("postgresql:///x?host=a,b&port=1,2", "host=a,b port=1,2 dbname=x"),
        ("postgresql:///x?host=::1", "host=::1 dbname=x"),
        ("postgresql://u@/x?host=%2Frun", "user=u host=/run dbname=x"),
    ],
)
def test_a_url_gives_libpqs_parameters(url, parameters):
    assert parse_url(url, None).parameters == dict(each.split("=") for each in parameters.split())


def test_the_password_setting_wins_and_is_never_shown():
    url = parse_url("postgresql://u:old@db/x", "sesame")
    assert (url.parameters["password"], "sesame" in repr(url)) == ("sesame", False)
