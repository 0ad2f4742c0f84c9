from .findings import Example as Example
from .findings import Finding as Finding
from .findings import Verdict as Verdict
from .thresholds import Thresholds as Thresholds
from .causes.causes import Causes as Causes
from .repair.mend import Mended as Mended
from .repair.effects import Repair as Repair
