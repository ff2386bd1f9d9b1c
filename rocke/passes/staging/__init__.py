"""Routes the loads that feed matrix instructions through LDS.

It has three parts. A copy plan says how one tile travels (`copy_request`). A ring holds the
buffers, and gives a token for each copy (`ring`). A schedule says, as data, what each iteration of
a loop does and how far ahead (`schedule`); `expand` turns any schedule into a loop.
"""
