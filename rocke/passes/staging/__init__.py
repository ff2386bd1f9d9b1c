"""Routes loads through LDS, and prefetches them."""
