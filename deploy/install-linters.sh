#!/bin/sh
# Installs Compose, actionlint and Helm, which the tests of the deployment files need, unless they are here.
set -eu

folder=${XDG_CACHE_HOME:-$HOME/.cache}/labelsieve/linters
PATH=$PATH:$folder/bin

has() { command -v "$1" >/dev/null 2>&1; }

missing_packages() {
    # The standalone program's first version cannot read our files, and has another name for itself.
    { docker compose version || docker-compose version; } 2>/dev/null | grep -q '^Docker Compose' ||
        printf ' docker-compose'
    has actionlint || printf ' actionlint'
    has helm || printf ' kubernetes-helm'
}

packages=$(missing_packages)
[ -n "$packages" ] || exit 0

if ! has micromamba; then
    echo "Some tests will be skipped. To run them, install micromamba and try again, or install:$packages" >&2
    exit 0
fi

action=create
[ ! -d "$folder/conda-meta" ] || action=install
echo "Installing into $folder:$packages"
# shellcheck disable=SC2086 # One word for each package.
micromamba "$action" --yes --quiet --prefix "$folder" --override-channels --channel conda-forge $packages
