"""The built-in subcommands, each found through the `toolveto.commands` entry-point group."""
