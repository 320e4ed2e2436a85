"""Compilation with numba, SIMD intrinsics, fast arithmetic and the thread pool."""
