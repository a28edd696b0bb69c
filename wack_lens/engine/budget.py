"""How many tokens fit at a time."""

from dataclasses import dataclass

from wack_lens.models.adapter import Adapter
from wack_lens.models.devices import free_bytes

# Past these, larger batches stop being faster: (tokens in a pass, tokens whose keys are held).
CPU_LIMITS = (768, 12_288)
GPU_LIMITS = (16_384, 262_144)


@dataclass(frozen=True)
class Budget:
    """The most tokens in one forward pass, and the most whose keys are held at a time."""

    per_pass: int
    per_wave: int

    def halved(self) -> "Budget":
        return Budget(max(1, self.per_pass // 2), max(1, self.per_wave // 2))


def choose_budget(adapter: Adapter, batch_tokens: int | None) -> Budget:
    """Returns the budget: by default a quarter of the free memory for a pass, and a quarter for the keys."""
    if batch_tokens is not None:
        return Budget(batch_tokens, 16 * batch_tokens)
    cfg, size = adapter.cfg, adapter.dtype.itemsize
    gpus = {weight.device for weight in adapter.model.parameters() if not weight.is_cpu}
    free = min(map(free_bytes, gpus or {adapter.device}))
    key_heads = getattr(cfg, "n_key_value_heads", None) or cfg.n_heads
    key_bytes = 2 * cfg.n_layers * key_heads * cfg.d_head * size
    pass_bytes = 8 * cfg.d_vocab + 32 * size * cfg.d_model + 12 * 512 * cfg.n_heads
    per_pass, per_wave = GPU_LIMITS if gpus else CPU_LIMITS
    fit_in_pass, fit_in_wave = free // 4 // pass_bytes, free // 4 // max(1, key_bytes)
    return Budget(max(1, min(per_pass, fit_in_pass)), max(1, min(per_wave, fit_in_wave)))
