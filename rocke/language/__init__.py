"""The kernel language: values, functions, and the reader of Python source. Private."""
