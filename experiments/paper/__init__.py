"""The experiments of the WACK paper. Each module's docstring describes it in the report."""
