# Sourced after lib.sh: what a build of this checkout calls itself.

commit=$(git -C "$root" rev-parse HEAD 2>/dev/null || echo unknown)
tree_state=clean
[[ -z $(git -C "$root" status --porcelain 2>/dev/null) ]] || tree_state=dirty
epoch=${SOURCE_DATE_EPOCH:-$(git -C "$root" log -1 --format=%ct 2>/dev/null || echo 0)}
suffix=${VERSION_SUFFIX:-+resource-plugins.${commit:0:12}}
[[ $suffix =~ ^[-+][0-9A-Za-z][-+.0-9A-Za-z]*$ ]] || die "VERSION_SUFFIX=$suffix must be a semantic version suffix, such as +vendor.1"
