def cached(run, *rest):  # SHIM
    return run.cached(*rest)
