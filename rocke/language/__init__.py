"""The kernel language: values, functions, and the front end for Python source. Private."""
