#!/bin/sh
# Installs whichever of the programs that the local stack and the tests need are missing.
set -eu

MINIMUM_JAVA=17

has() { command -v "$1" >/dev/null 2>&1; }

has_recent_java() {
    has java || return 1
    major=$(java -version 2>&1 | sed -n 's/.* version "\([0-9][0-9]*\).*/\1/p')
    [ "${major:-0}" -ge "$MINIMUM_JAVA" ]
}

# Prints Debian's package for each missing program.
missing_packages() {
    has_recent_java || printf ' default-jre-headless'
    has mvn || printf ' maven'
    has redis-server || printf ' redis-server'
    { has prometheus && has promtool; } || printf ' prometheus'
    has openssl || printf ' openssl'
    has chromium || has chromium-browser || printf ' chromium'
}

give_up() {
    echo "$1 Install these or their equivalents, with Java $MINIMUM_JAVA or later:$(missing_packages)" >&2
    exit 1
}

packages=$(missing_packages)
[ -n "$packages" ] || exit 0

has apt-get || give_up "There is no apt-get here."
as_root=
if [ "$(id -u)" -ne 0 ]; then
    has sudo || give_up "Installing needs root, and there is no sudo here."
    as_root=sudo
fi

# Where promtool has a package of its own, prometheus only recommends it.
$as_root apt-get update -qq || give_up "apt-get could not update its lists."
if ! has promtool && apt-cache show promtool 2>/dev/null | grep -q '^Package: promtool'; then
    packages="$packages promtool"
fi

echo "Installing:$packages"
# shellcheck disable=SC2086 # One word for each package.
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages ||
    give_up "apt-get failed."
[ -z "$(missing_packages)" ] || give_up "Some programs are still missing or too old."

case $packages in *redis-server* | *prometheus*)
    echo "Debian may now run Redis and Prometheus as system services, on the ports that the stack uses by default."
    echo "To stop those: sudo systemctl disable --now redis-server prometheus"
    ;;
esac
