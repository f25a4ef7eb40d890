"""The GPU tests, then the training benchmark. Both use phantoms, and download nothing."""

import subprocess
import sys

import torch

if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no CUDA device here.")
    tests = subprocess.run([sys.executable, "-m", "pytest", "tests/trainer/test_gpu.py"])
    models = ["--model", "e2d", "--model", "ctnet"]
    timings = subprocess.run([sys.executable, "-m", "benchmarks.training", *models, *sys.argv[1:]])
    raise SystemExit(tests.returncode or timings.returncode)
