#!/bin/sh
# Regenerates client/kernelproof/v1, or with --check fails if it is out of date.
#
#   proto/generate.sh PYTHON [--check]
#
# PYTHON needs grpcio-tools 1.71.0, in an environment of its own because it pins protobuf. Stubs refuse any runtime
# older than their generator, so a newer one would raise the project's floors.
set -eu

case "$#:${2-}" in
    1: | 2:--check) ;;
    *) echo "usage: $0 PYTHON [--check]" >&2; exit 2 ;;
esac
root=$(cd "$(dirname "$0")/.." && pwd)
version=$("$1" -c 'from importlib.metadata import version; print(version("grpcio-tools"))')
[ "$version" = 1.71.0 ] || { echo "$0: expected grpcio-tools 1.71.0, got $version" >&2; exit 2; }

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
"$1" -m grpc_tools.protoc -I "$root/proto" --python_out="$fresh" --pyi_out="$fresh" --grpc_python_out="$fresh" \
    "$root"/proto/kernelproof/v1/*.proto
echo '"""Generated from proto/ by proto/generate.sh."""' > "$fresh/kernelproof/v1/__init__.py"

if [ "$#" = 1 ]; then
    cp "$fresh"/kernelproof/v1/* "$root/client/kernelproof/v1/"
elif ! diff -rq -x __pycache__ "$fresh/kernelproof/v1" "$root/client/kernelproof/v1"; then
    echo "$0: the stubs are out of date; run it without --check" >&2
    exit 1
fi
