#!/usr/bin/env bash
# Installs the lowest version of each dependency that pyproject.toml allows, loads an epoch under
# each start method, and reads an image folder. A release with no wheel for this Python is passed
# over, so only the oldest supported Python reaches every lower bound.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
"${PYTHON:-python3}" -m venv venv
PATH=$work/venv/bin:$PATH

pip install --quiet uv
# setuptools has no lower bound, and its first releases do not install.
echo "setuptools>=69" >constraints.txt
uv pip install --python venv/bin/python --resolution lowest-direct --constraint constraints.txt \
  --only-binary :all: --requirement "$checkout/pyproject.toml" --extra paddle
pip install --quiet --no-deps "$checkout"

python -W ignore - <<'PYTHON'
import os
import numpy as np
from paddle_ext.io import DataLoader

rows = np.arange(8 * 2048, dtype=np.float32).reshape(8, 2048)
for method in ("fork", "forkserver", "spawn", "thread"):
    loader = DataLoader(rows, batch_size=2, num_workers=2, start_method=method, timeout=60)
    assert np.array_equal(np.concatenate([batch.numpy() for batch in loader]), rows), method

from paddle import vision as stock
from PIL import Image
from paddle_ext import vision

os.mkdir("photos")
Image.fromarray(np.arange(9000).astype(np.uint8).reshape(50, 60, 3)).save("photos/a.jpg")
steps = [stock.Resize(32), stock.CenterCrop(24), stock.ToTensor(), stock.Normalize(0.5, 0.25)]
wanted, got = (
    each.ImageFolder("photos", transform=each.Compose(steps))[0][0].numpy()
    for each in (stock, vision)
)
assert np.array_equal(got, wanted)
PYTHON
echo "the lowest versions work"
