#!/usr/bin/env bash
# image.sh ARCHIVE
#
# Writes an OCI image that holds dist/ovsagentd and nothing else to run. build.sh calls it, and sets its variables.
set -euo pipefail
archive=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
root=$work/root layout=$work/layout media=application/vnd.oci.image

# Writes a directory as a tar stream that depends only on its contents.
pack() {
	(cd "$1" && tar --create --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -- *)
}

digest() { sha256sum "$1" | cut -d' ' -f1; }

# Stores standard input, and prints the fields of a descriptor for it with the media type $1.
blob() {
	cat >"$work/blob"
	printf '"mediaType":"%s","digest":"sha256:%s","size":%d' "$media.$1" "$(digest "$work/blob")" "$(wc -c <"$work/blob")"
	mv "$work/blob" "$layout/blobs/sha256/$(digest "$work/blob")"
}

mkdir -p "$layout/blobs/sha256" "$root"/{etc/ovsagentd,run/openvswitch,tmp,var/{lib,log}/{ovsagentd,neutron}}
chmod 1777 "$root/tmp"
ln -s ../run "$root/var/run"
install -D -m 755 dist/ovsagentd "$root/usr/bin/ovsagentd"
install -D -m 644 LICENSE "$root/usr/share/doc/ovsagentd/copyright"
ln -s ovsagentd "$root/usr/bin/neutron-openvswitch-agent"
pack "$root" >"$work/layer.tar"

layer=$(gzip --no-name <"$work/layer.tar" | blob layer.v1.tar+gzip)
config=$(
	blob config.v1+json <<-END
		{"architecture":"$GOARCH","os":"linux","created":"$(date --utc --date="@$SOURCE_DATE_EPOCH" +%FT%TZ)",
		"config":{"Entrypoint":["/usr/bin/ovsagentd"],"Cmd":["run","--config-dir","/etc/ovsagentd"],"Env":["PATH=/usr/sbin:/usr/bin"],
		"Labels":{"org.opencontainers.image.title":"ovsagentd","org.opencontainers.image.licenses":"Apache-2.0"}},
		"rootfs":{"type":"layers","diff_ids":["sha256:$(digest "$work/layer.tar")"]}}
	END
)
manifest=$(blob manifest.v1+json <<<"{\"schemaVersion\":2,\"mediaType\":\"$media.manifest.v1+json\",\"config\":{$config},\"layers\":[{$layer}]}")

# Podman names an image by the first annotation, and Docker and containerd by the second.
name=localhost/ovsagentd:$IMAGE_TAG
cat >"$layout/index.json" <<-END
	{"schemaVersion":2,"mediaType":"$media.index.v1+json","manifests":[{$manifest,
	"annotations":{"org.opencontainers.image.ref.name":"$name","io.containerd.image.name":"$name"}}]}
END
echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
# Docker reads this file instead, unless it keeps its images in containerd.
path_of() { sed -E 's|.*"sha256:([0-9a-f]+)".*|blobs/sha256/\1|' <<<"$1"; }
printf '[{"Config":"%s","RepoTags":["%s"],"Layers":["%s"]}]\n' "$(path_of "$config")" "$name" "$(path_of "$layer")" >"$layout/manifest.json"
pack "$layout" >"$archive"
