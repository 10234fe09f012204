from .candidates.enumeration import enumerate_candidates as enumerate_candidates
from .downloads import download as download
from .evaluation.comparison import evaluate as evaluate
from .hulls.hull import Hull as Hull
from .hulls.loading import load_hull as load_hull
from .pipeline.running import run as run
from .reports.page import report as report
from .shortlists.selection import select as select
