#!/usr/bin/env bash
# Checks what build.sh left in dist/, and a go install from a clone, as a user would meet them: outside the checkout,
# down to running the demo. It installs nothing on this machine. Run it as ./task package:verify.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

fail() {
	echo "verify: $*" >&2
	exit 1
}

# Succeeds if a program is there. Without it the check is skipped, except in CI.
have() {
	command -v "$1" >/dev/null && return
	[[ ${CI:-} != true ]] || fail "$1 not found; run: sudo apt-get install $2"
	echo "verify: skipping a check, because $1 is not installed" >&2
	return 1
}

shipped=(
	etc/ovsagentd/ovsagentd.yaml
	etc/ovsagentd/api.yaml
	etc/ovsagentd/pool.yaml
	usr/bin/ovsagentd
	usr/lib/systemd/system/ovsagentd-pool.service
	usr/lib/systemd/system/ovsagentd-api.service
	usr/lib/systemd/system/ovsagentd.service
	usr/share/bash-completion/completions/ovsagentd
	usr/share/doc/ovsagentd/README.md
	usr/share/doc/ovsagentd/reference/configuration.md
	usr/share/fish/vendor_completions.d/ovsagentd.fish
	usr/share/ovsagentd/neutron.conf
)

check_deb() {
	local deb=("$checkout"/dist/*.deb) file
	dpkg-deb --raw-extract "${deb[0]}" "$root"
	for file in "${shipped[@]}" usr/share/zsh/vendor-completions/_ovsagentd; do
		[[ -s $root/$file ]] || fail "the .deb lacks /$file"
	done
	grep -qx /etc/ovsagentd/ovsagentd.yaml "$root/DEBIAN/conffiles" || fail "an upgrade would overwrite the configuration"
	! grep -E '^[^#]*systemctl.* (start|restart|enable|preset)\b' "$root/DEBIAN/postinst" || fail "installing starts the daemon"
	! ldd "$root/usr/bin/ovsagentd" >/dev/null 2>&1 || fail "the binary is not static"
	bash -n "$root/usr/share/bash-completion/completions/ovsagentd"
}

check_rpm() {
	local query=(rpm --dbpath "$work/rpmdb" --query --package "$checkout"/dist/*.rpm) files file
	files=$("${query[@]}" --list)
	for file in "${shipped[@]}" usr/share/zsh/site-functions/_ovsagentd; do
		grep -qx "/$file" <<<"$files" || fail "the .rpm lacks /$file"
	done
	[[ $("${query[@]}" --configfiles | sort | xargs) == "/etc/ovsagentd/api.yaml /etc/ovsagentd/ovsagentd.yaml /etc/ovsagentd/pool.yaml" ]] ||
		fail "an upgrade would overwrite the configuration"
}

check_links() {
	local page link
	while IFS=: read -r page link; do
		[[ -e ${page%/*}/${link#](} ]] || fail "${page#"$root"} links to ${link#](}, which the package lacks"
	done < <(grep -rEo --include='*.md' '\]\([^):#]+[)#]' "$root/usr/share/doc/ovsagentd" | sed 's/.$//')
}

# The file must load as shipped, and with every example setting switched on.
check_configuration() {
	local file=$root/etc/ovsagentd/ovsagentd.yaml settings
	"$root/usr/bin/ovsagentd" config --config-file "$file" >/dev/null
	"$root/usr/bin/ovsagentd" config --config-file "$root/etc/ovsagentd/api.yaml" >/dev/null
	"$root/usr/bin/ovsagentd" config --config-file "$file" --config-file "$root/etc/ovsagentd/pool.yaml" >/dev/null
	sed -E 's/^#([a-z]|  )/\1/' "$file" >"$work/examples.yaml"
	settings=$("$root/usr/bin/ovsagentd" config --config-file "$work/examples.yaml" 2>&1) || fail "$settings"
	grep -q physnet1 <<<"$settings" || fail "the example settings were not read"
}

# systemd-analyze only warns about a setting that it cannot read, so any mention of our files is a failure.
check_unit() {
	local unit=$work/units/ovsagentd.service said
	local relocate="s|/usr/bin/ovsagentd|$root&|"
	mkdir -p "$unit.d"
	sed "$relocate" "$root/usr/lib/systemd/system/ovsagentd.service" >"$unit"
	sed "$relocate" "$root/usr/share/ovsagentd/neutron.conf" >"$unit.d/neutron.conf"
	sed "$relocate" "$root/usr/lib/systemd/system/ovsagentd-api.service" >"$work/units/ovsagentd-api.service"
	sed "$relocate" "$root/usr/lib/systemd/system/ovsagentd-pool.service" >"$work/units/ovsagentd-pool.service"
	said=$(systemd-analyze verify "$unit" "$work"/units/ovsagentd-{api,pool}.service 2>&1) || fail "$said"
	! grep ovsagentd <<<"$said" || fail "systemd finds fault with the unit"
}

# The drop-in must name Neutron's files as Debian's init script does, since later ones win.
check_drop_in() {
	local etc=$work/neutron command first last
	command=$(sed -n '/^ExecStart=./,/[^\\]$/p' "$root/usr/share/ovsagentd/neutron.conf" |
		sed "s|^ExecStart=||; s|/usr/bin/ovsagentd|echo|; s|/etc/neutron|$etc|g; s|[$][$]|$|")
	first="run --config-file $etc/plugins/ml2/openvswitch_agent.ini" last="--config-file $etc/neutron.conf"
	[[ $(sh -c "$command") == "$first $last" ]] || fail "the drop-in runs: $(sh -c "$command")"
	mkdir -p "$etc/agent.conf.d"
	[[ $(sh -c "$command") == "$first --config-dir $etc/agent.conf.d $last" ]] || fail "the drop-in runs: $(sh -c "$command")"
}

run_demo() {
	"$1" version
	timeout 300 "$1" demo || fail "$1 demo failed"
}

cd "$work"
have dpkg-deb dpkg || fail "the .deb cannot be unpacked without dpkg-deb"
(cd "$checkout/dist" && sha256sum --check --quiet SHA256SUMS)
check_deb
if have rpm rpm; then check_rpm; fi
check_links
check_configuration
check_drop_in
if have systemd-analyze systemd; then check_unit; fi
run_demo "$root/usr/bin/ovsagentd"

# With build.sh's settings, the clone reuses its compiled packages.
git clone --quiet "$checkout" "$work/clone"
(cd "$work/clone" && CGO_ENABLED=0 GOBIN=$work/gobin go install -trimpath ./cmd/ovsagentd)
rm -rf "$work/clone"
run_demo "$work/gobin/ovsagentd"
echo "verify: the packages and go install work"
