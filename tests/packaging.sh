#!/usr/bin/env bash
# Uses each way of installing from outside the checkout: the wheel that `make wheel` has built, with
# no compiler, under this Python and under conda-forge's; and the committed tree, from git.
set -euo pipefail
checkout=$(git rev-parse --show-toplevel)
python=${PYTHON:-python3}
version=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
wheel=$(ls -t "$checkout"/dist/*-cp"${version/./}"-manylinux*.whl | head -n 1)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export PYTHONWARNINGS='ignore:No ccache'

cat >train.py <<'PYTHON'
import importlib
from importlib.resources import files

import numpy as np
import paddle
from paddle.vision import transforms
from PIL import Image


class Pictures:
    steps = transforms.Compose([transforms.Resize(8), transforms.Transpose()])

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.steps(Image.open(f"{index}.png").convert("RGB"))


for index in range(3):
    Image.new("RGB", (20, 20), (index,) * 3).save(f"{index}.png")
loader = paddle.io.DataLoader(Pictures(), batch_size=2, num_workers=2)
for _ in range(2):
    assert [batch.numpy()[:, 0, 0, 0].tolist() for batch in loader] == [[0, 1], [2]]
try:  # a C++ exception has to find its way out of an extension
    list(paddle.io.DataLoader([np.ones(1), np.ones(2)], batch_size=2, num_workers=1))
    raise SystemExit("ragged samples were collated")
except ValueError as error:
    assert "shape" in str(error)
for name in ("_core", "_cache", "_image"):
    assert "site-packages" in importlib.import_module(f"feedline.{name}").__file__
for package, name in [("paddle_ext", "py.typed"), ("feedline", "py.typed"), ("feedline", "_core.pyi")]:
    assert (files(package) / name).is_file(), name
PYTHON

# check PREFIX: the PATH has no compiler, only the two tools that importing Paddle runs.
mkdir tools && ln -s "$(command -v cat)" "$(command -v grep)" tools
check() {
  PATH=$1/bin:$work/tools "$1/bin/paddle-ext" --version
  PATH=$1/bin:$work/tools "$1/bin/paddle-ext" run --max-skipped 1 --image-cache 1MB train.py
  PATH=$1/bin:$work/tools "$1/bin/python" -I -m paddle_ext doctor --seconds 0.2 --max-skipped 1 train.py 2>log | grep Bottleneck || { cat log; exit 1; }
}

"$python" -m venv venv
"${CONDA:-micromamba}" create --quiet --yes --prefix "$work/conda" --channel conda-forge "python=$version" pip
for prefix in "$work/venv" "$work/conda"; do
  "$prefix/bin/python" -m pip install --quiet --only-binary :all: "$wheel"
  if "$prefix/bin/python" -c 'import paddle_ext' 2>message; then exit 1; fi
  grep -q 'pip install paddlepaddle' message
  "$prefix/bin/python" -m pip install --quiet --only-binary :all: "${PADDLE:-paddlepaddle}" setuptools
  check "$prefix"
done

venv/bin/python -m pip install --quiet --force-reinstall --no-deps "git+file://$checkout"
check "$work/venv"
echo "all three installs work"
