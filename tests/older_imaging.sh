#!/usr/bin/env bash
# Runs the vision tests with older major versions of Pillow and OpenCV, which are put in front of
# the environment's own. Pillow 10 has another order of resampling passes, and no Arrow export.
# Usage: older_imaging.sh PYTHON [REQUIREMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
shift
[ $# -gt 0 ] || set -- 'pillow==10.4.*' 'opencv-python-headless==4.10.*'
older=$(mktemp -d)
trap 'rm -rf "$older"' EXIT
"$python" -m pip install --quiet --no-deps --no-compile --only-binary :all: --target "$older" "$@"
export PYTHONPATH=$older${PYTHONPATH:+:$PYTHONPATH}
"$python" -c 'import cv2, PIL; print("Pillow", PIL.__version__, "and OpenCV", cv2.__version__)'
"$python" -m pytest -q tests/face/vision
