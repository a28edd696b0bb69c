"""Where a known answer is lost: a right prompt's states patched into the HK+ one, then ablations."""

from experiments.extra.patching.experiment import measure

__all__ = ["measure"]
