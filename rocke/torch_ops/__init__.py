"""The library and users' kernels as torch operators, for autograd and `torch.compile`."""
