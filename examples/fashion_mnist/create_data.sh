#!/usr/bin/env bash
# Usage: create_data.sh [FOLDER_OF_IDX_FILES]
# Converts Fashion-MNIST to data/fashion_mnist/{train,test}_lmdb, unless they are there already.
set -euo pipefail
from=$(realpath -m "${1:-/usr/share/datasets/fashion-mnist}")
cd "$(dirname "$0")/../.."

convert() {
  local images=$from/$1-images-idx3-ubyte.gz labels=$from/$1-labels-idx1-ubyte.gz
  local database=data/fashion_mnist/$2
  if [[ -d $database ]]; then return; fi
  if [[ ! -f $images ]]; then
    echo "$images is missing. Install dataset-fashion-mnist, or give $0 the data's folder." >&2
    exit 1
  fi
  mkdir -p data/fashion_mnist
  "${BUILD_DIR:-build}/examples/mnist/convert_mnist_data" "$images" "$labels" "$database"
}

convert train train_lmdb
convert t10k test_lmdb
