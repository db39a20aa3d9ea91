#!/bin/sh
# Installs into .venv/interop the programs that these tests run. Run it from the repository's root.
set -eu

tools=$PWD/.venv/interop
maven=$PWD/tests/interop/maven
mkdir -p "$tools"

command -v micromamba >/dev/null || {
    echo "Install micromamba: PostgreSQL, Valkey, llama.cpp, Kubernetes and Compose come from conda-forge." >&2
    exit 1
}

conda() {
    prefix=$tools/$1
    shift
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

conda conda postgresql valkey-server llama.cpp
conda kubernetes kubernetes-helm kubernetes-server kubernetes-client etcd
# The oldest that the docs promise, and one of those that are reported to refuse `extends` with `depends_on`.
conda compose-2.26.0 docker-compose=2.26.0
conda compose-2.32.4 docker-compose=2.32.4

# Its pins clash with ours.
.venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python "$tools/label-studio"
.venv/bin/uv pip install --quiet --python "$tools/label-studio" label-studio==1.23.2

npm install --silent --no-save --prefix "$tools/axe" axe-core@4.14.1
npm install --silent --no-save --prefix "$tools/oidc" oidc-provider@9.16.1

export MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
rm -rf "$tools/connect" "$tools/registry"
mvn --batch-mode --quiet --file "$maven/connect/pom.xml" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$tools/connect"
cp -R "$maven/registry" "$tools"
mvn --batch-mode --quiet --global-settings "$maven/settings.xml" --file "$tools/registry/pom.xml" \
    compile jar:jar quarkus:build
