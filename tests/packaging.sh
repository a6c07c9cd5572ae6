#!/usr/bin/env bash
# Installs the committed tree from git, and as a wheel built from the sdist, and uses each elsewhere.
set -euo pipefail
checkout=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"${PYTHON:-python3}" -m venv venv
PATH=$work/venv/bin:$PATH

check() {
  python -W ignore - <<'PYTHON'
from importlib.resources import files
from paddle_ext.io import DataLoader

assert [batch.tolist() for batch in DataLoader(range(3), batch_size=2, num_workers=2)] == [[0, 1], [2]]
for package, name in [("paddle_ext", "py.typed"), ("feedline", "py.typed"), ("feedline", "_core.pyi")]:
    assert "site-packages" in str(files(package)) and (files(package) / name).is_file(), name
PYTHON
}

pip install --quiet build "git+file://$checkout"
if python -c 'import paddle_ext' 2>message; then exit 1; fi
grep -q 'pip install paddlepaddle' message
pip install --quiet "${PADDLE:-paddlepaddle}" setuptools
check

git clone --quiet "$checkout" source
python -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
rm -rf source
pip install --quiet --force-reinstall --no-deps dist/*.whl
check
echo "both installs work"
