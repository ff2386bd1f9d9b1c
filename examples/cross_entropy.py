"""Cross-entropy over any number of classes in one pass over the logits, and its gradient."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def cross_entropy(
    logits: rk.Tensor, labels: rk.Tensor, loss: rk.Tensor, lse: rk.Tensor,
    ignore_index: int = -100, STEP: rk.Const = 4096,
) -> None:  # fmt: skip
    """One workgroup for each row. A label that is neither a class nor ignored gives NaN."""
    row = rk.program_id(0)
    # Each column keeps its own sum, so that lanes meet only after the loop. A finite start avoids
    # inf - inf where a column begins with masked classes.
    peak, total = rk.full(STEP // 4, -3e38), rk.zeros(STEP // 4)
    for col in range(0, logits.shape[1], STEP):
        part = rk.load(logits, (row, col), STEP).astype("fp32").reshape(4, -1)
        if logits.shape[1] - col < STEP:  # This is cheaper than fill= in every step.
            part = rk.where(rk.arange(STEP).reshape(4, -1) < logits.shape[1] - col, part, -np.inf)
        new_peak = rk.maximum(peak, rk.max(part, 0))
        total = total * rk.exp(peak - new_peak) + rk.sum(rk.exp(part - new_peak), 0)
        peak = new_peak
    highest, label = rk.max(peak), labels[row]
    log_total = rk.log(rk.sum(total * rk.exp(peak - highest)))
    chosen = rk.gather(logits, (row, label), fill=np.nan)
    rk.store(lse, row, highest + log_total)
    rk.store(loss, row, rk.where(label == ignore_index, 0, highest - chosen + log_total))


@rk.kernel
def cross_entropy_gradient(
    logits: rk.Tensor, labels: rk.Tensor, lse: rk.Tensor, loss_gradient: rk.Tensor, out: rk.Tensor,
    ignore_index: int = -100, STEP: rk.Const = 4096,
) -> None:  # fmt: skip
    """One workgroup for each row and STEP classes. `out` may be `logits`."""
    row, col = rk.program_id(0), rk.program_id(1) * STEP
    softmax = rk.exp(rk.load(logits, (row, col), STEP).astype("fp32") - lse[row])
    label = labels[row]
    slope = rk.where(col + rk.arange(STEP) == label, softmax - 1, softmax) * loss_gradient[row]
    rk.store(out, (row, col), rk.where(label == ignore_index, 0, slope).astype(out.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    logits, labels = rng.normal(0, 4, (3, 128256)).astype(np.float16), np.array([128255, -100, 7])
    loss, lse = np.empty((2, 3), np.float32)
    cross_entropy[len(logits)](logits, labels, loss, lse, target=target)

    expected = np.logaddexp.reduce(logits.astype(float), 1) - logits[range(3), labels]
    np.testing.assert_allclose(loss, np.where(labels == -100, 0, expected), 1e-6)
    print(f"cross_entropy is right on {target}")
