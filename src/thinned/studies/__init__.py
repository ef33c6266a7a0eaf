"""Does dropout help on this data?"""

from thinned.studies.course import study
from thinned.studies.result import Arm, Study

__all__ = ["Arm", "Study", "study"]
