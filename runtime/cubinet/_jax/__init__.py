"""The parts of `cubinet.jax`: eager calls, and traced ones through XLA's FFI."""
