"""Studies: experiments over a grid of runs, and what those experiments share."""
