"""The library: kernels written in the language. Private; `rocke` exports their entry points."""
