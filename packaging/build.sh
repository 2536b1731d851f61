#!/usr/bin/env bash
# Builds a static binary, a .deb, an .rpm and an OCI image into dist/. Run it as ./task package, which installs nfpm.
# VERSION overrides the version that git gives, and GOARCH the architecture.
set -euo pipefail
cd "$(dirname "$0")/.."

# Prints 1.2.3 at a tag, 1.2.3+4.gabcdef0 after one, and 0.0.0+COMMITS.gabcdef0 before the first.
git_version() {
	local described
	if described=$(git describe --tags --match 'v[0-9]*' 2>/dev/null); then
		sed -E 's/-([0-9]+)-(g[0-9a-f]+)$/+\1.\2/' <<<"$described"
	elif git rev-parse HEAD >/dev/null 2>&1; then
		echo "0.0.0+$(git rev-list --count HEAD).g$(git rev-parse --short HEAD)"
	else
		echo 0.0.0
	fi
}

version=${VERSION:-$(git_version)}
version=${version#v}
if [[ ! $version =~ ^[0-9][0-9A-Za-z.+-]*$ ]]; then
	echo "VERSION must look like 1.2.3 or v1.2.3-rc.1, not '$version'" >&2
	exit 2
fi
# Both package managers sort 1.0.0~rc.1 before 1.0.0.
PACKAGE_VERSION=$(tr - '~' <<<"$version")
GOARCH=$(go env GOARCH)
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export PACKAGE_VERSION GOARCH SOURCE_DATE_EPOCH GOOS=linux CGO_ENABLED=0

rm -rf dist/completions dist/ovsagentd*
mkdir -p dist/completions
go build -trimpath -ldflags "-s -w -X github.com/ovsagentd/ovsagentd/internal/cli.version=v$version" \
	-o dist/ovsagentd ./cmd/ovsagentd

native=(dist/ovsagentd)
if [[ $GOARCH != "$(go env GOHOSTARCH)" ]]; then
	native=(env -u GOARCH go run -trimpath ./cmd/ovsagentd)
fi
for shell in bash fish zsh; do
	"${native[@]}" completion "$shell" >"dist/completions/$shell"
done

# The examples go among the docs, so the links to them lose a level.
rm -rf dist/doc
cp -r docs dist/doc
cp -r examples dist/doc/
find dist/doc -name '*_test.go' -delete
find dist/doc -name '*.md' -exec sed -i -E 's#\]\(((\.\./)*)\.\./examples#](\1examples#g' {} +
# The README is the index of these pages, and lies beside them here.
sed -e 's#](docs/#](#g' -e 's#](LICENSE)#](copyright)#' README.md >dist/doc/README.md
chmod -R u=rwX,go=rX dist/doc

for format in deb rpm; do
	bin/nfpm package --config packaging/nfpm.yaml --packager "$format" --target dist/
done
IMAGE_TAG=$(tr + _ <<<"$version") packaging/image.sh "dist/ovsagentd_${PACKAGE_VERSION}_$GOARCH.oci.tar"
(cd dist && sha256sum ovsagentd* >SHA256SUMS)
