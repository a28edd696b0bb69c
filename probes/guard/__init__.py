"""Acting on the diagnosis: a calibrated detector, steering, and the choice between answering and not."""
