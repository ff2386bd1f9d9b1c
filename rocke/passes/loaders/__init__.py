"""Gives a kernel extra waves that do nothing but copy its tiles to LDS.

`groups` finds the loads that can move, and `addresses` the scalar program that leads to them.
`specialize` splits the kernel in two, and `async_mmas` lets mmas run on while the waves work.
"""
