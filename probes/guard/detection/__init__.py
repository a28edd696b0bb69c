"""The detector: how likely an answer is to be correct, HK+ or HK-, from the model's confidence and state."""
