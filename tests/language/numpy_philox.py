"""The language's random numbers in numpy, written from the paper that defines Philox."""

import numpy as np


def philox(counter, key):
    c0, c1, c2, c3, k0, k1 = (np.asarray(word, np.uint64) for word in (*counter, *key))
    for _ in range(10):
        (high0, low0), (high1, low1) = (
            divmod(c0 * 0xD2511F53, 2**32),
            divmod(c2 * 0xCD9E8D57, 2**32),
        )
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def random_bits(seed, offsets):
    seed, offsets = (np.asarray(each).astype(np.uint64) for each in (seed, offsets))
    counter = offsets // 4
    block = philox((counter % 2**32, counter >> 32, 0, 0), (seed % 2**32, seed >> 32))
    return np.choose((offsets % 4).astype(int), block).astype(np.uint32)
