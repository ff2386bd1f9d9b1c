"""`matmul` as a torch operator, which `torch.compile` can put in a graph."""
