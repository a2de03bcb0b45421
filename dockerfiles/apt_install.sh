#!/bin/sh
# Install apt packages inside an image build: apt_install.sh PACKAGE...
#
# AMD's bases keep the copy of AMD's signing key that they were built with, and apt refuses it once it has expired
# (https://github.com/ROCm/ROCm/issues/1551). Only then is the present copy fetched, from ROCM_KEY_URL.
set -eu

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
    echo "ERROR: $*" >&2
    exit 1
}

# with_keys FOLDER ARGUMENT...
with_keys() {
    gpg --batch --quiet --no-autostart --homedir "$@"
}

# merge-only takes new signatures for the keys in a keyring, and no key with another fingerprint. So apt goes on
# checking signatures, and trusts nobody whom the base did not trust.
renew() {
    home=$(mktemp -d -p "$scratch")
    with_keys "$home" --import "$1" 2>/dev/null || return 0 # a file that is no keyring
    before=$(with_keys "$home" --export | cksum)
    with_keys "$home" --import-options merge-only --import "$scratch/key" 2>/dev/null || true
    [ "$(with_keys "$home" --export | cksum)" != "$before" ] || return 0
    case $1 in
    *.asc) with_keys "$home" --armor --export >"$1" ;;
    *) with_keys "$home" --export >"$1" ;;
    esac
    echo "Renewed the signing key in $1"
}

update() {
    status=0
    LC_ALL=C apt-get update >"$scratch/log" 2>&1 || status=$?
    cat "$scratch/log"
    return "$status"
}

# The first two are gpgv's words, and the third is sqv's.
key_has_expired() {
    grep -qE 'EXPKEYSIG|KEYEXPIRED|Expired on' "$scratch/log"
}

if ! update; then
    key_has_expired || exit "$status"
    remedy="Name a current copy with --build-arg ROCM_KEY_URL=URL, or take a newer base with --base-image."
    command -v gpg >/dev/null || fail "an apt key of the base has expired, and it has no gpg to renew it with."
    chmod a+rwx "$scratch" # apt downloads as a user of its own
    /usr/lib/apt/apt-helper download-file "$ROCM_KEY_URL" "$scratch/key" ||
        fail "an apt key of the base has expired, and its present copy cannot be downloaded. $remedy"
    for keyring in /etc/apt/trusted.gpg /etc/apt/trusted.gpg.d/* /etc/apt/keyrings/* /usr/share/keyrings/*; do
        [ ! -f "$keyring" ] || renew "$keyring"
    done
    if ! update; then
        key_has_expired || exit "$status"
        fail "an apt key of the base has expired, and ROCM_KEY_URL holds no current copy of that key. $remedy"
    fi
fi

DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
rm -rf /var/lib/apt/lists/*
