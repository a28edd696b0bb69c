"""Minimises |w|^2 / 2 + C * loss for many problems on the same rows.

The method is preconditioned conjugate gradients. An iteration reads the rows twice, however many seeds,
tasks and classes share them. Activations have a few huge directions, which would slow it down, so the
preconditioner shrinks those. No matrix of rows by rows is made, so memory grows only with the rows.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from jaxtyping import Float
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from probes.fitting.losses import Loss, PerProblem, Scores, total
from wack_lens.models.devices import full_precision
from wack_lens.models.kernels.matmul import linear

Weights = Float[Tensor, "problem output feature"]

TOLERANCE = 1e-4
ROUGH_TOLERANCE = 1e-2  # leaves an error far below that from the choice of rows, in half the iterations
MAX_ITERATIONS = 1000
SKETCH_RANK = 32


@contextmanager
def one_thread() -> Iterator[int]:
    """Gives torch one thread inside the block, and yields how many it had.

    A fit is thousands of small operations. Threads that share each one wait for one another every time,
    which takes over ten times as long once another process needs a core.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


@full_precision()  # with TF32 matmuls, the gradient would never get small enough
def solve(
    rows: Float[Tensor, "row feature"],
    loss: Loss,
    C: float,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
) -> Weights:
    """Returns each problem's weights. The last feature of `rows` must be 1, and its weight is the bias.

    The objective is 1-strongly convex in the penalised weights, so |w - w*| <= |gradient|. The solver
    stops when that is below tolerance * max(|w|, 1) in every problem, and warns if it never is.
    """
    penalty = rows.new_ones(rows.shape[1])
    penalty[-1] = loss.penalise_bias
    basis, spectrum = _sketch(rows)
    weights = rows.new_zeros(*loss.signs.shape[:2], rows.shape[1])
    scores = rows.new_zeros(loss.signs.shape)
    direction, last_scaled = torch.zeros_like(weights), torch.zeros_like(weights)
    last_size = rows.new_full((len(weights), 1, 1), torch.inf)
    unfinished = torch.ones_like(last_size, dtype=torch.bool)
    slope, diagonal = loss.slope(scores)
    for _ in range(max_iterations):
        gradient = penalty * weights + C * linear(slope, rows.T)
        unfinished &= total(gradient**2) > tolerance**2 * total(weights**2).clamp(min=1)
        if not unfinished.any():
            return weights
        curvature = C * diagonal.mean((1, 2), keepdim=True)
        shrink = (1 + curvature * spectrum[0]) / (1 + curvature * spectrum) - 1
        scaled = gradient + (gradient @ basis.T * shrink) @ basis
        momentum = (total(gradient * (scaled - last_scaled)) / last_size).clamp(min=0)  # Polak-Ribière
        direction = (momentum * direction - scaled) * unfinished
        last_scaled, last_size = scaled, total(gradient * scaled).clamp(min=1e-30)
        change = linear(direction, rows)
        along, length = total(penalty * weights * direction), total(penalty * direction**2)
        # These are two ways to the slope along the direction. Where they differ, only rounding is left.
        first, expected = along + C * total(slope * change), total(gradient * direction)
        unfinished &= (first - expected).abs() <= expected.abs() / 2
        derivatives = slope, diagonal, first * unfinished
        step, scores, slope, diagonal = _line_search(loss, C, scores, derivatives, change, along, length)
        weights += step * direction
    warnings.warn(
        f"{int(unfinished.sum())} of {len(weights)} probe fits did not converge in {max_iterations} "
        "iterations; lower C, or use solver='sklearn'.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return weights


def _sketch(
    rows: Float[Tensor, "row feature"],
) -> tuple[Float[Tensor, "rank feature"], Float[Tensor, " rank"]]:
    """Returns the leading eigenvectors and eigenvalues (ascending) of rows.T @ rows, by Nyström's method."""
    rank = min(SKETCH_RANK, *rows.shape)
    # The small factorisations run on the CPU: they need float64, which Apple's GPUs lack.
    probe = torch.linalg.qr(rows[torch.linspace(0, len(rows) - 1, rank).long()].T.cpu()).Q
    image = linear(rows, probe.to(rows).T)
    values, vectors = torch.linalg.eigh((image.T @ image).cpu().double())
    whiten = vectors / values.clamp(min=values[-1] * 1e-7).sqrt()
    factor = linear((image @ whiten.float().to(rows)).T, rows.T).cpu().double()
    spectrum, mix = torch.linalg.eigh(factor @ factor.T)
    spectrum = spectrum.clamp(min=spectrum[-1] * 1e-10)
    return ((mix / spectrum.sqrt()).T @ factor).float().to(rows), spectrum.float().to(rows)


def _line_search(
    loss: Loss,
    C: float,
    scores: Scores,
    derivatives: tuple[Scores, Scores, PerProblem],
    change: Scores,
    along: PerProblem,
    length: PerProblem,
) -> tuple[PerProblem, Scores, Scores, Scores]:
    """Returns how far each problem should step along its direction, and its scores and derivatives there.

    This is Newton's method in one dimension, kept inside a bracket, and it never reads the rows. `change` is
    what a whole step adds to the scores. `along` and `length` are the slope and the curvature of the penalty
    along the direction. `derivatives` are the loss's, and the whole slope along the direction, at the start.
    """
    step, moved, (slope, diagonal, first) = torch.zeros_like(along), scores, derivatives
    low, high, enough = step - torch.inf, step + torch.inf, 0.1 * first.abs()
    for _ in range(3):
        second = length + C * loss.bend(moved, diagonal, change)
        low, high = torch.where(first < 0, step, low), torch.where(first > 0, step, high)
        guess = step - first / second.clamp(min=1e-30) * (first.abs() > enough)
        step = torch.where((guess < low) | (guess > high), (low + high) / 2, guess)
        moved = torch.addcmul(scores, step, change)
        slope, diagonal = loss.slope(moved)
        first = (along + step * length + C * total(slope * change)) * (enough > 0)
        if (first.abs() <= enough).all():
            break
    return step, moved, slope, diagonal
