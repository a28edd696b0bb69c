"""The class of the models that `load_model` returns. Importing it imports TransformerLens."""

from transformer_lens import model_bridge


class TransformerBridge(model_bridge.TransformerBridge):
    """TransformerLens's bridge, except that it prints as one line, and not as some thousand modules.

    It keeps the name, which other libraries look for. `model.original_model` prints the modules.
    """

    def __repr__(self) -> str:
        cfg, weight = self.cfg, next(self.embed.parameters())
        name = getattr(self, "wack_lens_name", None) or self.original_model.name_or_path
        shape = f"{cfg.n_layers} layers, {cfg.n_heads} heads, d_model {cfg.d_model}, n_ctx {cfg.n_ctx:,}"
        place = f"{str(weight.dtype).removeprefix('torch.')} on {weight.device}"
        return f"<TransformerBridge of {name}: {shape}, {place}, {len(self.hook_dict):,} hook points>"

    __str__ = __repr__
