#!/usr/bin/env bash
# Usage: train.sh lenet|resnet14 [FLAGS OF caffe train]
# Trains a net of models/ on Fashion-MNIST, on GPU 0 if there is one, and prints its accuracy.
set -euo pipefail
cd "$(dirname "$0")/../.."
model=${1:?name a net: lenet or resnet14}
shift
caffe=${BUILD_DIR:-build}/tools/caffe
log=data/fashion_mnist/$model.log

examples/fashion_mnist/create_data.sh
device=()
if "$caffe" device_query --gpu 0 &>/dev/null; then device=(--gpu 0); fi
"$caffe" train --solver "models/$model/solver.prototxt" "${device[@]}" "$@" 2>&1 | tee "$log"

awk -v model="$model" '
  /Test net output #0: accuracy = / { accuracy = $NF }
  END {
    if (accuracy == "") { print "Training ended before its first test."; exit 1 }
    printf "\nTest accuracy of %s on Fashion-MNIST: %.2f%%\n", model, 100 * accuracy
  }' "$log"
