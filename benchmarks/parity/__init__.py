"""Small programs that run on both TorchRL and Relive: `python -m benchmarks.parity [PATTERN]`."""
