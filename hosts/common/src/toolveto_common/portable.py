"""The portable tools, and what coding agents call them and their arguments.

One table serves every agent. Their names do not clash, and a hook may get another's payload.
"""

_NAMES = {
    "bash": "Bash PowerShell Monitor Shell run_shell_command bash powershell shell exec_command",
    "read": "Read read_file view view_image",
    "write": "Write Delete write_file create",
    "edit": "Edit MultiEdit NotebookEdit StrReplace replace edit",
    "list_dir": "LS list_directory",
    "grep": "Grep grep_search search_file_content grep rg",
    "glob": "Glob glob",
    "webfetch": "WebFetch web_fetch",
    "websearch": "WebSearch google_web_search web_search",
}
TOOLS = frozenset(_NAMES)
#: The portable name of each tool that needs only renaming.
BY_OWN_NAME = {own: name for name, names in _NAMES.items() for own in names.split()}
#: The agents' names for those tools, and for the ones whose portable calls depend on their input.
OWN_NAMES = frozenset({*BY_OWN_NAME, "apply_patch", "read_many_files", "str_replace_editor"})

_PATH = ("file_path", "notebook_path", "absolute_path", "dir_path", "path", "paths")
#: For each portable argument, where hosts keep it. The first says what the tool acts on.
ARGUMENTS: dict[str, dict[str, tuple[str, ...]]] = {
    "bash": {"command": ("command", "cmd")},
    "read": {"path": _PATH},
    "write": {"path": _PATH, "content": ("content", "contents", "file_text")},
    "edit": {
        "path": _PATH,
        "old_string": ("old_string", "old_str"),
        "new_string": ("new_string", "new_str", "new_source"),
    },
    "list_dir": {"path": _PATH},
    "grep": {"path": _PATH},
    "glob": {"path": _PATH},
    "webfetch": {"url": ("url",)},
}
