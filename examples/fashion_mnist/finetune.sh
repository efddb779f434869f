#!/usr/bin/env bash
# Usage: finetune.sh NEW_FOLDER [FLAGS OF caffe finetune]
# Trains ResNet-18 on 2,000 images of Fashion-MNIST twice, from ImageNet's weights and from random
# ones, and prints both accuracies on its test set. $FASHION is the folder of the .gz files, and
# $ONLY, "pretrained" or "random", chooses one of the runs.
set -euo pipefail
folder=${1:?name a new folder for the images and the runs}
shift
here=$(dirname "$0")
caffe=${BUILD_DIR:-$here/../../build}/tools/caffe
save=("${CAFFE_PYTHON:-$here/../../.venv/bin/python}" "$here/save_folders.py"
  --source "${FASHION:-/usr/share/datasets/fashion-mnist}")
"${save[@]}" "$folder/train" --count "${TRAIN_IMAGES:-2000}"
"${save[@]}" "$folder/test" --part t10k --count "${TEST_IMAGES:-10000}"

run() {
  local name=$1 run=$folder/$1 device=()
  shift
  echo "From $name weights, with the log in $run.log:"
  "$caffe" finetune --from resnet18 --data "$folder/train" --output "$run" "$@" 2>"$run.log" |
    grep Accuracy || { tail -n 3 "$run.log" >&2 && false; }
  if grep -q "solver_mode: GPU" "$run/solver.prototxt"; then
    device=(--gpu "$(sed -n 's/^device_id: //p' "$run/solver.prototxt")")
  fi
  "$caffe" classify --model "$run" "${device[@]}" "$folder/test" | awk -F '\t' '
    { depth = split($1, parts, "/"); right += parts[depth - 1] == $3 }
    END { printf "Accuracy on %d test images: %.4f\n", NR, right / NR }'
}

if [[ ${ONLY:-} != random ]]; then run pretrained "$@"; fi
if [[ ${ONLY:-} != pretrained ]]; then run random --random_weights "$@"; fi
