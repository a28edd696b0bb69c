from .files import read_samples, write_samples
from .labels import Taxonomy
from .samples import Sample, Span, TaxonomyError
from .scores import Counts, Scores, score, score_table
from .sources.conversion import Conversion, convert
from .synthetic.injection import inject

__all__ = [
    "Conversion",
    "Counts",
    "Sample",
    "Scores",
    "Span",
    "Taxonomy",
    "TaxonomyError",
    "convert",
    "inject",
    "read_samples",
    "score",
    "score_table",
    "write_samples",
]
