#!/usr/bin/env bash
# debian_source.sh PACKAGE FOLDER: unpacks a package's source, with Debian's patches, from the mirrors that apt
# already uses. apt checks it against the hashes in their signed index. It takes no root, and leaves apt as it was.
set -euo pipefail
package=$1
folder=$(realpath -m "$2")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial

# shellcheck disable=SC2016  # apt expands these itself
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' 'Component: main' |
  grep -v -- '-backports ' | sort -u >sources.list ||
  { echo "apt knows no Debian mirror; run apt-get update" >&2 && exit 1; }

options=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists"
  -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
apt-get "${options[@]}" -qq update

# Some mirrors have no sources of security updates.
for version in $(apt-cache "${options[@]}" showsrc --only-source "$package" | sed -n 's/^Version: //p' | sort -urV); do
  if apt-get "${options[@]}" -qq source "$package=$version" >/dev/null; then
    mkdir -p "$(dirname "$folder")"
    mv -T "$package"-*/ "$folder"
    echo "Unpacked $package $version" >&2
    exit
  fi
  echo "Warning: the source of $package $version cannot be had; an older one may lack its fixes" >&2
done
exit 1
