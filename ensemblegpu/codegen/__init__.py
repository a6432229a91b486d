"""Prints IR kernels: as CUDA, HIP or OpenCL C for GPUs, and as LLVM text for a CPU's lanes."""
