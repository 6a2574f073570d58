# Sourced from the repository's root. Puts Node 22 or later on PATH, from .cache/ if need be.
export PATH="$PWD/.cache/node/bin:$PATH"
if ! node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
  if ! command -v micromamba >/dev/null; then
    echo "The tests need Node 22 or later. Put it on PATH, or install micromamba." >&2
    exit 1
  fi
  micromamba create --quiet --yes --prefix "$PWD/.cache/node" --channel conda-forge nodejs=22
  hash -r
fi
