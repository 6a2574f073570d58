from support.cli_fixtures import cli, config, install, project, spawn, use_kind, write  # noqa: F401
